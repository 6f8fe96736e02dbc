"""Delivering the outbox's events, signed as in Standard Webhooks.

They go only to public addresses, and to the private networks that the operator allows.
"""

import asyncio
import base64
import socket
import ssl
import threading
from collections.abc import Callable, Sequence
from functools import cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

import httpx
import structlog
from standardwebhooks.webhooks import Webhook

from db.customers import webhooks
from db.database import OUTAGES, Database, cause_of, now
from db.rows import DeliveryRow
from reaas.errors import ReaasError
from tasks.config import Config

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network
Resolver = Callable[[str], list[str]]

# `is_global` accepts some of these, though each carries or translates to an IPv4 address.
_GLOBAL_UNICAST = ip_network("2000::/3")
_TUNNELS = [ip_network(name) for name in ("2002::/16", "2001::/32", "192.88.99.0/24")]
THREADS_AN_ACCOUNT, THREADS = 4, 256

log = structlog.get_logger()


class DestinationError(ReaasError):
    """The URL is malformed, or leads where webhooks may not go."""


def resolve_host(host: str) -> list[str]:
    answers = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(answer[4][0]) for answer in answers))


def parse_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
        url.host.encode("idna")
    except (httpx.InvalidURL, ValueError) as error:
        raise DestinationError(f"this is not a URL: {error}") from None
    if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 80) < 65536:
        raise DestinationError(
            "a webhook's URL is http:// or https://, with a host and a valid port"
        )
    return url


def checked_addresses(
    url: httpx.URL, allowed: Sequence[Network], resolve: Resolver = resolve_host
) -> list[str]:
    """Resolve once and check every answer. Raises OSError if the name does not resolve."""
    addresses = resolve(url.raw_host.decode("ascii"))
    if not all(_is_permitted(ip_address(address), allowed) for address in addresses):
        raise DestinationError(f"{url.host} is a private address, which webhooks may not reach")
    return addresses


def _is_permitted(address: Address, allowed: Sequence[Network]) -> bool:
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    if any(address in network for network in allowed):
        return True
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return False
    tunnelled = any(address in network for network in _TUNNELS)
    return address.is_global and not address.is_multicast and not tunnelled


class Courier:
    """Gives each account a few threads of its own, so that a slow receiver delays nobody else."""

    def __init__(self, database: Database, config: Config) -> None:
        self._database, self._config = database, config
        self._threads: dict[threading.Thread, int] = {}
        self.stopping = threading.Event()

    def dispatch(self) -> None:
        self._threads = {
            thread: account for thread, account in self._threads.items() if thread.is_alive()
        }
        with self._database.reading() as connection:
            due = webhooks.accounts_with_due_events(connection)
        for account in due:
            busy = list(self._threads.values())
            if busy.count(account) < THREADS_AN_ACCOUNT and len(busy) < THREADS:
                thread = threading.Thread(target=self._drain, args=(account,), daemon=True)
                self._threads[thread] = account
                thread.start()

    def is_busy(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)

    def _drain(self, account_id: int) -> None:
        try:
            while not self.stopping.is_set() and self._deliver_next(account_id):
                pass
        except OUTAGES as error:
            log.warning(
                "database unreachable; the event will fall due again", error=cause_of(error)
            )

    def _deliver_next(self, account_id: int) -> bool:
        config = self._config
        with self._database.writing() as connection:
            held_for = config.webhook_timeout_seconds + config.lease_seconds
            event = webhooks.claim_event(connection, account_id, held_for)
            if event is None:
                return False
            secrets = webhooks.signing_secrets(connection, account_id)
        status, error = attempt(event.url, event.body, signed_headers(event, secrets), config)
        with self._database.writing() as connection:
            webhooks.record_attempt(connection, event, status, error, config.webhook_retry_seconds)
        log.info("webhook", delivery=event.id, job_id=event.job_id, status=status, error=error)
        return True


def signed_headers(event: DeliveryRow, secrets: Sequence[str]) -> dict[str, str]:
    moment = now()
    signatures = [Webhook(secret).sign(event.id, moment, event.body) for secret in secrets]
    return {
        "content-type": "application/json",
        "user-agent": "REaaS-webhooks",
        "webhook-id": event.id,
        "webhook-timestamp": str(int(moment.timestamp())),
        "webhook-signature": " ".join(signatures),
    }


def attempt(
    target: str,
    body: str,
    headers: dict[str, str],
    config: Config,
    resolve: Resolver = resolve_host,
    transport: httpx.AsyncBaseTransport | None = None,
) -> tuple[int | None, str | None]:
    """Post once. Return the receiver's status, and an error unless that was 2xx."""
    seconds = config.webhook_timeout_seconds
    try:
        url = parse_url(target)
        addresses = checked_addresses(url, config.webhook_allow, resolve)
        post = _post(url, addresses, body, headers, seconds, transport)
        # httpx's timeouts are for each read, so a receiver that drips needs this deadline.
        status = asyncio.run(asyncio.wait_for(post, seconds))
    except TimeoutError:
        return None, f"no answer within {seconds:g} s"
    except (DestinationError, OSError, httpx.HTTPError) as error:
        return None, str(error)[:200] or type(error).__name__
    except Exception:  # whatever a receiver sends, the attempt must be recorded and counted
        log.exception("webhook attempt failed")
        return None, "the attempt failed unexpectedly"
    return status, None if 200 <= status < 300 else f"the receiver answered {status}"


async def _post(
    url: httpx.URL,
    addresses: list[str],
    body: str,
    headers: dict[str, str],
    seconds: float,
    transport: httpx.AsyncBaseTransport | None,
) -> int:
    """Connect to an address that was checked, never to the name, which might resolve anew."""
    # A bare transport: a client would parse a redirect's target even when told not to follow it.
    async with transport or httpx.AsyncHTTPTransport(verify=_tls()) as sender:
        for address in addresses:
            request = httpx.Request(
                "POST",
                url.copy_with(host=address),
                content=body,
                headers={**headers, **_login(url), "host": url.netloc.decode("ascii")},
                extensions={
                    "sni_hostname": url.raw_host.decode("ascii"),
                    "timeout": {"connect": seconds / len(addresses)},
                },
            )
            try:
                response = await sender.handle_async_request(request)
                await response.aclose()
                return response.status_code
            except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                failure = error
    raise failure


def _login(url: httpx.URL) -> dict[str, str]:
    pair = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
    return {"authorization": f"Basic {pair}"} if url.userinfo else {}


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()
