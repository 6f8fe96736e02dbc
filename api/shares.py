"""Sharing what one API process has, such as threads, so that no account can take it all."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from flask import request
from werkzeug.wsgi import ClosingIterator

_EXITS = "reaas.exits"


class Shares:
    """An account may hold as much as is left for the others: half, if it is the only one."""

    def __init__(self, total: int) -> None:
        self._free = total
        self._held: Counter[int] = Counter()
        self._lock = threading.Lock()

    @contextmanager
    def holding(self, account_id: int, amount: int = 1) -> Iterator[bool]:
        """Says whether the amount was granted."""
        with self._lock:
            granted = self._held[account_id] + amount <= self._free
            taken = amount if granted else 0
            self._change(account_id, taken)
        try:
            yield granted
        finally:
            with self._lock:
                self._change(account_id, -taken)

    def hold_for_request(self, account_id: int) -> bool:
        """Hold one until the last byte of the answer has been sent."""
        return request.environ[_EXITS].enter_context(self.holding(account_id))

    def _change(self, account_id: int, amount: int) -> None:
        self._held[account_id] += amount
        self._free -= amount


def releasing_shares(app: Callable[..., Iterable[bytes]]) -> Callable[..., Iterable[bytes]]:
    """Flask's own teardown comes before the answer is sent, and a client can stall that."""

    def wrapped(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        with ExitStack() as environ[_EXITS]:
            answer = app(environ, start_response)
            return ClosingIterator(answer, environ[_EXITS].pop_all().close)

    return wrapped
