"""`rediss://`, against a real Redis with a certificate of its own making."""

import shutil
from contextlib import closing

import pytest
from structlog.testing import capture_logs

from api.rate_limit import RateLimit
from service.settings import Settings
from tasks.queue import broker_is_up, create_celery
from tests.support.certificates import make_certificate
from tests.support.servers import Redis


class TlsRedis(Redis):
    def command(self):
        make_certificate(self.folder)
        tls = ["--tls-port", str(self.port), "--port", "0", "--tls-auth-clients", "no"]
        return [
            *super().command(),
            *tls,
            "--tls-cert-file",
            "certificate.pem",
            "--tls-key-file",
            "key.pem",
        ]


@pytest.fixture(scope="module")
def redis(require):
    require(shutil.which("redis-server") and shutil.which("openssl"), "no Redis, or no openssl")
    with TlsRedis() as server:
        yield server


@pytest.mark.parametrize(
    ("url", "is_trusted"),
    [
        ("127.0.0.1:{port}/0", False),
        ("127.0.0.1:{port}/1?ssl_ca_certs={cert}", True),
        ("127.0.0.1:{port}/2?ssl_ca_certs={cert}&ssl_cert_reqs=CERT_REQUIRED", True),
        ("localhost:{port}/3?ssl_ca_certs={cert}", False),  # not the name that it bears
        ("127.0.0.1:{port}/4?ssl_cert_reqs=CERT_NONE", True),
    ],
)
def test_the_broker_and_the_rate_limit_trust_the_same_servers(redis, url, is_trusted):
    url = url.format(port=redis.port, cert=redis.folder / "certificate.pem")
    settings = Settings(broker_url=f"rediss://{url}", requests_per_minute=1)
    limit, other_process = RateLimit(settings), RateLimit(settings)
    with closing(create_celery(settings)) as celery, capture_logs() as logs:
        assert broker_is_up(celery) == is_trusted
        assert [each.seconds_to_wait(1) > 0 for each in (limit, other_process)] == [
            False,
            is_trusted,
        ]
    assert ["certificate" in line["error"] for line in logs] == ([] if is_trusted else [True] * 3)
