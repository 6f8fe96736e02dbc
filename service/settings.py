"""Settings, from REAAS_* variables."""

from ipaddress import IPv4Network, IPv6Network
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from db.database import Database, require_recent_sqlite
from db.schema import require_schema
from reaas.errors import ReaasError
from tasks.config import WEBHOOK_RETRY_SECONDS, Config


class Settings(BaseSettings, Config):
    model_config = SettingsConfigDict(env_prefix="REAAS_", env_ignore_empty=True)

    home: Path = Field(default_factory=lambda: Path.home() / ".local" / "share" / "reaas")
    device: str = "auto"
    bundled_encoders: bool = True
    api_processes: PositiveInt = 2
    worker_processes: PositiveInt | None = None
    worker_threads: PositiveInt | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    webhook_allow: Annotated[tuple[IPv4Network | IPv6Network, ...], NoDecode] = ()
    webhook_retry_seconds: Annotated[tuple[float, ...], NoDecode] = WEBHOOK_RETRY_SECONDS

    @field_validator("webhook_allow", "webhook_retry_seconds", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @field_validator("log_level", mode="before")
    @classmethod
    def _lower(cls, value: str) -> str:
        return value.lower()

    @model_validator(mode="after")
    def _locate(self) -> Self:
        """Make every path absolute, since the service's processes leave the working directory."""
        self.home = self.home.expanduser().resolve()
        self.database_url = self._url("DATABASE", self.database_url, "reaas.sqlite", "postgres")
        self.broker_url = self._url("BROKER", self.broker_url, "broker.sqlite", "redis")
        return self

    def _url(self, name: str, given: str, default_file: str, server: str) -> str:
        if given.startswith(server):
            return given
        try:
            url = make_url(given) if given else URL.create("sqlite")
        except ArgumentError:
            url = URL.create("unknown")
        if url.get_backend_name() != "sqlite" or url.database == ":memory:":
            raise ValueError(f"REAAS_{name}_URL must name a {server} server or an SQLite file")
        path = Path(url.database or self.home / default_file).resolve()
        return url.set(database=str(path)).render_as_string()

    def as_environment(self) -> dict[str, str]:
        """What a child process needs to arrive at the same places from another directory."""
        names = ("home", "database_url", "broker_url", "blob_url")
        return {f"REAAS_{name.upper()}": str(getattr(self, name)) for name in names}


def load_settings() -> Settings:
    try:
        settings = Settings()
    except ValidationError as error:
        first = error.errors()[0]
        message = first["msg"].removeprefix("Value error, ")
        name = f"REAAS_{str(first['loc'][0]).upper()}: " if first["loc"] else ""
        raise ReaasError(name + message) from None
    for url in (settings.database_url, settings.broker_url):
        if url.startswith("sqlite"):
            require_recent_sqlite()
            Path(make_url(url).database or "").parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return settings


def embedded_settings(home: Path) -> Settings:
    """With all data in this folder, whatever servers the environment names."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    return Settings(home=home, database_url="", broker_url="", blob_url="")


def open_database(settings: Settings | None = None) -> Database:
    """The database of these settings, or of the environment's, set up if it is new."""
    database = (settings or load_settings()).connect()
    require_schema(database)
    return database
