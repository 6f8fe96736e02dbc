import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from reaas.errors import ReaasError
from reaas.sdk.transport import ServiceTransport


@pytest.fixture(autouse=True)
def _no_other_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def answer_as_socks5(listener):
    """Greet one client as RFC 1928 says, and answer its request in the service's place."""
    with listener.accept()[0] as client:
        heard = []
        for reply in (b"\5\0", b"\5\0\0\1" + bytes(6), b"HTTP/1.1 204 No Content\r\n\r\n"):
            heard.append(client.recv(4096))
            client.sendall(reply)
    return heard


def test_a_request_goes_through_the_environments_socks_proxy(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(10)
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        monkeypatch.setenv("ALL_PROXY", f"socks5://{address}")
        heard = pool.submit(answer_as_socks5, listener)
        assert ServiceTransport(f"http://{address}", "key", 0).send("GET", "/x").status_code == 204
    greeting, _, request = heard.result()
    assert greeting[0] == 5 and request.startswith(b"GET /x ")


def test_a_proxy_of_an_unknown_kind_is_named(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks://127.0.0.1:1")
    with pytest.raises(ReaasError, match="ALL_PROXY must start with"):
        ServiceTransport("http://127.0.0.1:1", "key", 0)
