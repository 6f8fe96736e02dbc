import pytest
from structlog.testing import capture_logs
from typer.testing import CliRunner

import reaas
from reaas import cli
from tests.answers.conftest import client
from tests.client.digits import digits

__all__ = ["client"]

TRAIN, TEST = digits(slice(100)), digits(slice(100, 130))


@pytest.fixture(scope="package")
def first(client, tmp_path_factory):
    """A run's folder and its summary. Its head is hosted as `first`."""
    out, options = tmp_path_factory.mktemp("first"), {"head": "linear", "tradeoff": 0.05}
    return out, reaas.certify(TRAIN, TEST, out, client=client, publish="first", **options)


@pytest.fixture
def command(client, monkeypatch, tmp_path):
    """Run `reaas LINE` in this process, in `tmp_path`."""
    for module in (cli.certify, cli.classifiers):
        monkeypatch.setattr(module, "connect", lambda: client)
    monkeypatch.chdir(tmp_path)

    def run(line, *more, status=0):
        with capture_logs():  # the service's, which share this process's output
            arguments = [*line.split(), *map(str, more)]
            done = CliRunner().invoke(cli.app, arguments, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    return run
