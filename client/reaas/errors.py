"""Failures that a user can act on. A command prints one as a single line."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

# How the warning begins for an encoder that offers F2IPerturb to no purpose.
USELESS_RADII = "F2IPerturb's radii would be too small to use"
_FILES_OF_A_RUN = (
    "summary.json",
    "results.csv",
    "report.html",
    "head.safetensors",
    "suspects.csv",
    "stress.csv",
)


class ReaasError(Exception):
    """A failure whose message names its cause."""


class InputError(ReaasError):
    """One input cannot be answered. It fails alone and costs nothing."""


class NoAnswer(ReaasError):
    """Every input failed. `errors` says why, by position."""

    def __init__(self, message: str, errors: dict[int, str] | None = None) -> None:
        super().__init__(message)
        self.errors = errors or {}


class DataError(ReaasError):
    """A data set cannot be read, or is ambiguous."""


class LimitError(DataError):
    """A data set is past a stated limit."""


# torch, onnxruntime and `threading` have no types of their own for these.
_EXHAUSTED = ("DefaultCPUAllocator", "CUDA out of memory", "bad_alloc", "Failed to allocate memory")
_NO_THREAD = "can't start new thread"


def lacks_memory(error: BaseException) -> bool:
    if isinstance(error, ReaasError | LookupError | ValueError):  # their words may be a user's
        return False
    return isinstance(error, MemoryError) or any(words in str(error) for words in _EXHAUSTED)


def machine_fault(error: BaseException | None) -> BaseException | None:
    """The machine's own fault that this error is, or was made from. It says nothing of an input."""
    while isinstance(error, ReaasError):
        error = error.__cause__ or error.__context__
    if error is None:
        return None
    if isinstance(error, OSError):  # decoders raise it too, but without the system's number
        return error if error.errno else None
    is_fault = isinstance(error, ImportError) or lacks_memory(error) or error.args == (_NO_THREAD,)
    return error if is_fault else None


def refuse_to_replace(out: Path, overwrite: bool, resume: Path | None = None) -> None:
    """Keep a finished run's file or folder. One with a journal beside `resume` is not finished."""
    if overwrite or (resume and Path(f"{resume}.resume").exists()):
        return
    for path in [out / name for name in _FILES_OF_A_RUN] if out.is_dir() else [out]:
        if path.exists():
            raise ReaasError(f"{path} exists; choose another --out, or add --overwrite")


class OptionError(ReaasError):
    """An option cannot have its value. The command shows it as a flag, and the API as a field."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"--{field.replace('_', '-')} {problem}")
        self.field, self.problem = field, problem


class RequirementMissed(ReaasError):
    """The run is finished and written, and has this `summary`. The command exits with 3."""

    def __init__(self, summary: dict[str, Any]) -> None:
        missed = (
            f"{entry['figure']} is {entry['value']:.4g}, and {entry['least']:g} is required"
            for entry in missed_requirements(summary)
        )
        super().__init__("; ".join(missed))
        self.summary = summary


def missed_requirements(summary: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [entry for entry in summary["requirements"] if not entry["met"]]
