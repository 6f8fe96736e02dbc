"""A whole embedded service for the length of a `with` block."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from db.customers import accounts
from reaas.errors import ReaasError
from service.settings import Settings, open_database
from service.supervisor import launch, stop

READY = "REaaS is ready at "
STOP_SECONDS = 15


@dataclass(frozen=True)
class RunningService:
    url: str
    key: str
    log: Path


@contextmanager
def embedded_service(home: Path, account: str = "demo") -> Iterator[RunningService]:
    """Run `reaas-server up` on a free port, with its data and its log in `home`."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    settings = Settings(home=home, database_url="", broker_url="", blob_url="")
    database = open_database(settings)
    with database.writing() as connection:
        _, key = accounts.create_key(connection, account)
    database.close()
    log = settings.home / "service.log"
    with log.open("w") as file:
        environment = {**os.environ, **settings.as_environment()}
        process = launch(
            ["up", "--port", "0"], environment, stdout=subprocess.PIPE, stderr=file, text=True
        )
    assert process.stdout is not None
    try:
        url = next(
            (
                line.removeprefix(READY).split()[0]
                for line in process.stdout
                if line.startswith(READY)
            ),
            None,
        )
        if url is None:
            last_words = log.read_text().strip().rpartition("\n")[2]
            raise ReaasError(f"the service did not start: {last_words}")
        yield RunningService(url, key, log)
    finally:
        stop([process], STOP_SECONDS)
        process.stdout.close()
