"""Where a webhook may go: public addresses, and the private networks that the operator allows."""

import socket
from collections.abc import Callable, Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

import httpx

from reaas.errors import ReaasError

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network
Resolver = Callable[[str], list[str]]

# `is_global` accepts some of these, though each carries or translates to an IPv4 address.
_GLOBAL_UNICAST = ip_network("2000::/3")
_TUNNELS = [ip_network(name) for name in ("2002::/16", "2001::/32", "192.88.99.0/24")]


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
