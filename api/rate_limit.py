"""Requests a minute for each account: counted in Redis where there is one, else in this process."""

import math
import time
from typing import Any

import structlog
from limits import RateLimitItemPerMinute
from limits.errors import StorageError
from limits.storage import MemoryStorage, storage_from_string
from limits.strategies import FixedWindowRateLimiter

from tasks.config import Config

SECONDS_ALONE_AFTER_FAILURE = 5
_REDIS_TIMEOUTS: dict[str, Any] = {"socket_timeout": 1, "socket_connect_timeout": 1}

log = structlog.get_logger()


class RateLimit:
    def __init__(self, config: Config) -> None:
        self._rate = RateLimitItemPerMinute(config.requests_per_minute)
        self._own = self._shared = FixedWindowRateLimiter(MemoryStorage())
        if config.uses_redis:
            url = _as_limits_spells_it(config.broker_url)
            storage = storage_from_string(url, wrap_exceptions=True, **_REDIS_TIMEOUTS)
            self._shared = FixedWindowRateLimiter(storage)
        self._alone_until = 0.0

    def seconds_to_wait(self, account_id: int) -> int:
        """Count a request; 0 lets it in. While Redis is down, each process counts by itself."""
        if time.monotonic() >= self._alone_until:
            try:
                return self._count(self._shared, account_id)
            except StorageError as error:
                cause = str(error.storage_error)
                log.warning("Redis unreachable; this process limits the rate alone", error=cause)
                self._alone_until = time.monotonic() + SECONDS_ALONE_AFTER_FAILURE
        return self._count(self._own, account_id)

    def _count(self, limiter: FixedWindowRateLimiter, account_id: int) -> int:
        if limiter.hit(self._rate, str(account_id)):
            return 0
        window = limiter.get_window_stats(self._rate, str(account_id))
        return max(1, math.ceil(window.reset_time - time.time()))


def _as_limits_spells_it(broker_url: str) -> str:
    """Celery has its own names for a Unix socket, and for the number of a database behind one."""
    return broker_url.replace("redis+socket://", "redis+unix://").replace("virtual_host=", "db=")
