"""The service's routes, for Python."""

from reaas.sdk.calls.account import AccountCalls
from reaas.sdk.calls.classifiers import ClassifierCalls
from reaas.sdk.calls.encoding import EncodingCalls


class Client(EncodingCalls, ClassifierCalls, AccountCalls):
    """`url` and `api_key` default to REAAS_URL and REAAS_API_KEY.

    `progress` shows long work on standard error. An outage is ridden out for `retry_seconds`.
    """
