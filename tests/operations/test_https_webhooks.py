"""Webhooks to a receiver on loopback that speaks TLS, with a certificate of its own making."""

import shutil
import ssl

import pytest

from api.pages import wording
from reaas import verify_webhook
from tasks import webhooks
from tests.service.stepped import inputs, submit
from tests.service.test_webhooks import deliver, deliveries, secret
from tests.support.certificates import make_certificate
from tests.support.receiver import Receiver

pytestmark = pytest.mark.parametrize("servers", ["embedded"], indirect=True)


class TlsReceiver(Receiver):
    def __init__(self, certificate):
        super().__init__()
        self.certificate, self.names_asked = certificate, []
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, certificate.with_name("key.pem"))
        context.sni_callback = lambda _, name, __: self.names_asked.append(name)
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = self.url.replace("http:", "https:")


@pytest.fixture
def receiver(require, tmp_path):
    require(shutil.which("openssl"), "openssl is not installed")
    with TlsReceiver(make_certificate(tmp_path, "IP:127.0.0.1,DNS:hooks.test")) as running:
        yield running
    webhooks._tls.cache_clear()


def trust(receiver, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(receiver.certificate))
    webhooks._tls.cache_clear()


def test_an_event_reaches_a_receiver_only_once_it_is_trusted(service, alice, receiver, monkeypatch):
    job_id = submit(alice, inputs=inputs(1), webhook_url=receiver.url)
    service.work()
    deliver(service)
    [delivery] = deliveries(alice)
    shown = wording.attempt(delivery["attempts"][0])
    assert shown.replace("-", " ") == (
        "the receiver's certificate was refused: self signed certificate"
    )
    assert receiver.requests == []

    trust(receiver, monkeypatch)
    alice.post(f"/v1/webhooks/deliveries/{delivery['id']}/replay")
    deliver(service)
    [(_, headers, body)] = receiver.requests
    assert verify_webhook(body, headers, secret(alice)).data.id == job_id
    assert deliveries(alice)[0]["status"] == "delivered"


def test_the_certificate_must_bear_the_name_and_not_only_its_address(
    service, receiver, monkeypatch
):
    def post_to(name):
        url = receiver.url.replace("127.0.0.1", name)
        return webhooks.attempt(url, "{}", {}, service.stack.settings, lambda _: ["127.0.0.1"])

    trust(receiver, monkeypatch)
    assert post_to("hooks.test") == (200, None)
    assert "Hostname mismatch" in post_to("other.test")[1]
    assert receiver.names_asked == ["hooks.test", "other.test"] and len(receiver.requests) == 1
