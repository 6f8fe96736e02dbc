"""HTTP with retries. Every request that the SDK sends is safe to send again."""

import random
import time
from collections.abc import Callable
from typing import IO, Any, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from reaas.errors import ReaasError
from reaas.schemas import Problem

Model = TypeVar("Model", bound=BaseModel)

_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_FIRST_DELAY, _LONGEST_DELAY = 0.2, 10.0
# A service that has never answered is more likely a wrong URL than an outage.
_FIRST_CONTACT_SECONDS = 2.0


class ServiceError(ReaasError):
    """The service refused a request, or could not be reached. `code` is for programs."""

    def __init__(self, message: str, code: str, status: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.status = status


class ServiceTransport:
    def __init__(self, url: str, api_key: str, retry_seconds: float) -> None:
        if not url.startswith(("http://", "https://")):
            raise ReaasError(f"the service's URL must start with http:// or https://, not {url!r}")
        if not (api_key.isascii() and api_key.isprintable()):
            raise ReaasError("the API key has characters that no key has")
        try:
            self._http = httpx.Client(
                base_url=url,
                headers={"Authorization": f"Bearer {api_key}"},
                timeout=httpx.Timeout(600, connect=10),  # a large upload is checked before its 201
            )
        except httpx.InvalidURL as error:
            raise ReaasError(f"{url!r} is not a URL: {error}") from None
        except ValueError:  # its words may hold the proxy's password
            raise ReaasError(
                "a proxy in HTTP_PROXY, HTTPS_PROXY or ALL_PROXY must start with "
                "http://, https://, socks5:// or socks5h://"
            ) from None
        self._url = url
        self._retry_seconds = retry_seconds
        self._has_answered = False

    def close(self) -> None:
        self._http.close()

    def fetch(self, model: type[Model], method: str, path: str, **request: Any) -> Model:
        response = self.send(method, path, **request)
        try:
            return model.model_validate_json(response.content)
        except ValidationError:
            raise ServiceError(f"{self._url} does not answer as REaaS does", "not_reaas") from None

    def find(self, model: type[Model], path: str) -> Model | None:
        try:
            return self.fetch(model, "GET", path)
        except ServiceError as error:
            if error.status != 404:
                raise
            return None

    def delete(self, path: str) -> None:
        try:
            self.send("DELETE", path)
        except ServiceError as error:
            if error.status != 404:
                raise

    def send(
        self,
        method: str,
        path: str,
        *,
        body: Callable[[], Any] | None = None,
        into: IO[bytes] | None = None,
        **request: Any,
    ) -> httpx.Response:
        """Send until it works. `body` makes each attempt's content; `into` takes the answer."""
        delay, waited = _FIRST_DELAY, 0.0
        while True:
            try:
                response = self._attempt(method, path, body() if body else None, into, request)
            except httpx.RequestError as error:
                message = f"cannot reach {self._url}: {str(error) or type(error).__name__}"
                failure, pause = ServiceError(message, "unreachable"), None
            else:
                self._has_answered = True
                if response.is_success:
                    return response
                failure, pause = _refusal(response), _retry_after(response)
                if response.status_code not in _PASSING_STATUSES:
                    raise failure
            pause = max(pause or 0, delay * random.uniform(0.5, 1))
            # Being told to wait one's turn is no outage, however long it lasts.
            waited += 0 if failure.status == 429 else pause
            patience = self._retry_seconds if self._has_answered else _FIRST_CONTACT_SECONDS
            if waited > min(patience, self._retry_seconds):
                raise failure
            time.sleep(pause)
            delay = min(2 * delay, _LONGEST_DELAY)

    def _attempt(
        self, method: str, path: str, content: Any, into: IO[bytes] | None, request: dict[str, Any]
    ) -> httpx.Response:
        with self._http.stream(method, path, content=content, **request) as response:
            if into is None or not response.is_success:
                response.read()
                return response
            into.seek(0)
            into.truncate()
            into.writelines(response.iter_bytes())
            into.seek(0)
            return response


def _retry_after(response: httpx.Response) -> float | None:
    value = response.headers.get("Retry-After", "")
    return float(value) if value.isdecimal() else None


def _refusal(response: httpx.Response) -> ServiceError:
    status = response.status_code
    try:
        problem = Problem.model_validate_json(response.content)
    except ValidationError:
        message = f"{response.url} answered {status} {response.reason_phrase}"
        return ServiceError(message, "http_error", status)
    return ServiceError(problem.detail, problem.code, status)
