import pytest
from structlog.testing import capture_logs
from typer.testing import CliRunner

from reaas import cli
from tests.answers.conftest import client

__all__ = ["client"]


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
