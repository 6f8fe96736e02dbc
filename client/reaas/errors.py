"""Failures that a user can act on. A command prints one as a single line."""


class ReaasError(Exception):
    """A failure whose message names its cause."""


class InputError(ReaasError):
    """One input cannot be answered. It fails alone and costs nothing."""


class DataError(ReaasError):
    """A data set cannot be read, or is ambiguous."""


class LimitError(DataError):
    """A data set is past a stated limit."""
