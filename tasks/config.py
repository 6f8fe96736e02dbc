"""What every part of the service is told. `service.settings` fills it from the environment."""

from ipaddress import IPv4Network, IPv6Network
from urllib.parse import parse_qsl, urlencode

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from db.database import CONNECTIONS, Database
from db.storage.bucket import S3Blobs, parse_url
from reaas import data
from reaas.schemas import Limits

HOUR = 3600
# A thread that is back from a socket or from torch waits this long for one that is busy in Python,
# and a small request comes back dozens of times. Python's own 5 ms would add up to 0.2 s.
SWITCH_SECONDS = 0.0005
WEBHOOK_RETRY_SECONDS = (5, 300, 1800, 2 * HOUR, 5 * HOUR, 10 * HOUR, 10 * HOUR)


class Config(Limits):
    database_url: str = ""
    database_connections: int = Field(CONNECTIONS, ge=4)
    broker_url: str = ""
    blob_url: str = ""
    blob_grace_seconds: PositiveFloat = HOUR
    lease_seconds: PositiveFloat = 30
    chunk_seconds: PositiveFloat = 1
    loaded_encoder_bytes: PositiveInt = 512 << 20
    shutdown_seconds: PositiveFloat = 5
    api_threads: PositiveInt = 64
    max_json_values: PositiveInt = 2_500_000  # a little more than 32 MiB of pixels written in full
    metrics_token: str = ""
    webhook_allow: tuple[IPv4Network | IPv6Network, ...] = ()
    webhook_timeout_seconds: PositiveFloat = 15
    webhook_retry_seconds: tuple[float, ...] = WEBHOOK_RETRY_SECONDS

    @field_validator("blob_url")
    @classmethod
    def _names_a_bucket(cls, url: str) -> str:
        if url:
            parse_url(url)
        return url

    @field_validator("broker_url")
    @classmethod
    def _verifies_tls(cls, url: str) -> str:
        """Two libraries read this URL. kombu checks no certificate unless it says so, and
        redis-py refuses Celery's spelling, `CERT_REQUIRED`."""
        if not url.startswith("rediss://"):
            return url
        address, _, query = url.partition("?")
        options = dict(parse_qsl(query))
        checks = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
        if checks not in ("required", "optional", "none"):
            raise ValueError("ssl_cert_reqs must be required, optional or none")
        return f"{address}?{urlencode(options | {'ssl_cert_reqs': checks})}"

    def connect(self) -> Database:
        """The one place that joins a database to its store of blobs."""
        store = S3Blobs(self.blob_url) if self.blob_url else None
        return Database(self.database_url, store, self.database_connections)

    @property
    def uses_redis(self) -> bool:
        return self.broker_url.startswith("redis")

    @property
    def reader_limits(self) -> data.ReaderLimits:
        return data.ReaderLimits(
            max_inputs=self.max_inputs,
            max_bytes=self.max_upload_bytes,
            max_pixels=self.max_pixels,
            max_words=self.max_words,
            max_line_bytes=self.max_json_bytes,
        )
