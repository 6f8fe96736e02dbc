"""`reaas-server certify`: one command for one's own data, with nothing set up."""

import json
import os
import re
import shlex
import subprocess
from contextlib import closing, contextmanager
from unittest.mock import Mock, patch

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from models import sources
from models.encoder import EncoderError
from models.ready import ReadyMade
from reaas import cli as client_cli
from reaas.certification import pipeline
from reaas.errors import ReaasError
from service import cli, supervisor
from tests.client.files import encoded
from tests.service.stepped import SteppedService
from tests.support.shared import ROOT
from tests.support.stack import Stack, environment_for, invoke_command, prepared_encoder


class Started(Exception):
    pass


@pytest.fixture
def place(tmp_path, monkeypatch):
    for number in range(6):
        image = np.random.default_rng(number).integers(0, 60, (32, 32, 3), np.uint8)
        image[..., 2 * (number % 2)] += 190
        (folder := tmp_path / "signs" / ("stop", "go")[number % 2]).mkdir(
            parents=True, exist_ok=True
        )
        (folder / f"{number}.png").write_bytes(encoded(image))
    (tmp_path / "mail.csv").write_text("text,label\n" + "win money,spam\nsee you,ham\n" * 3)
    (tmp_path / "earlier").mkdir()
    (tmp_path / "earlier" / "summary.json").write_text('{"encoder": "photo-224"}')
    monkeypatch.chdir(tmp_path)
    with patch.dict(os.environ):  # the command points it at its service
        yield tmp_path


@pytest.fixture
def run_without_a_hub(place, monkeypatch):
    """It goes as far as the download or, if none is needed, the start of the service."""

    def fail(source):
        raise EncoderError("there is no hub")

    def start(*_):
        raise Started

    monkeypatch.setattr(sources, "download", fail)
    monkeypatch.setattr(supervisor, "embedded_service", start)
    return lambda line: invoke_command(environment_for(place / "home"), "certify", *line.split())


@pytest.mark.parametrize(
    ("line", "encoder"),
    [
        ("--data signs --threat sticker", "photo-layers"),
        ("--data signs --certifier double-masks --dry-run", "photo-layers"),
        ("--train signs --test signs --threat poison", "photo-224"),
        ("--data signs --radius 0.5", "photo-small"),
        ("--data signs --threat sticker --encoder photo-small", "photo-small"),
        ("--from earlier --test signs", "photo-224"),
        ("--data mail.csv --threat poison", "text-small"),
        ("--data mail.csv --guard spam", "text-small"),
        ("--data mail.csv --radius 1 --label-column label", "text-small"),
    ],
)
def test_it_pulls_what_the_threat_and_the_data_need(line, encoder, run_without_a_hub, place):
    with pytest.raises(ReaasError, match=f"needs the encoder {encoder}, but there is no hub"):
        run_without_a_hub(line)
    assert not list(place.rglob("*.sqlite"))


@pytest.mark.parametrize(
    "line",
    [
        "--data signs",
        "--data signs --threat sticker --encoder cosine",
        "--data signs --radius 0.5 --certifier margin",
        "--data mail.csv --threat synonyms --radius 2",
        "--data mail.csv --threat sticker",
    ],
)
def test_it_pulls_nothing_that_it_would_not_use(line, run_without_a_hub):
    with pytest.raises(Started):
        run_without_a_hub(line)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--data typo --threat sticker", "typo: No such file"),
        ("--data signs/stop --threat sticker", "has no labels"),
        ("--data mail.csv --radius 2 --label-column none", "has no labels"),
        ("--train signs --test mail.csv --threat poison", "is images and the test texts"),
        ("--data signs --threat sticker --radius 14", "such as 0.14 or 14%"),
        ("--data signs --threat sticker --publish a/b", "name"),
        ("--data signs --threat sticker --out earlier", "add --overwrite"),
    ],
)
def test_a_mistake_is_named_before_any_download(line, message, run_without_a_hub):
    with pytest.raises(ReaasError, match=message) as refused:
        run_without_a_hub(line)
    assert "hub" not in str(refused.value)


def test_it_has_every_flag_of_reaas_certify():
    def flags_in(app):
        return [flag.opts for flag in typer.main.get_command(app).commands["certify"].params]

    assert flags_in(cli.app) == flags_in(client_cli.app)


def test_the_readmes_command_goes_on_after_ctrl_c_and_leaves_only_its_report(
    place, tiny, monkeypatch
):
    """On a tiny encoder, and in this process. `.ci/installed` runs the demo on a real service."""

    @contextmanager
    def stepped_service(home, account):
        with closing(SteppedService(stack := Stack(home))) as service, service.serving():
            yield supervisor.RunningService(stack.url, stack.key(account), stack.log)

    def interrupt(*_):
        raise KeyboardInterrupt

    [line] = re.findall(r"^make certify .*", (ROOT / "README.md").read_text(), re.M)
    steps = subprocess.check_output(f"{line} --dry-run --always-make -s", shell=True, cwd=ROOT)
    *installing, (program, *arguments) = map(shlex.split, steps.decode().splitlines())
    assert installing[0][-2:] == ["venv", ".venv"] and program == ".venv/bin/reaas-server"

    pulled = Mock(return_value=prepared_encoder(tiny))
    monkeypatch.setattr(ReadyMade, "prepare", pulled)
    monkeypatch.setattr(supervisor, "embedded_service", stepped_service)
    with monkeypatch.context() as patched:
        patched.setattr(pipeline, "answer", interrupt)
        assert "The same command goes on" in CliRunner().invoke(cli.app, arguments).stderr
    done = CliRunner().invoke(cli.app, arguments, catch_exceptions=False)
    assert "Picking up" in done.stderr and pulled.call_count == 1
    assert done.stdout.split()[-1] == str(place / "report" / "report.html")
    summary = json.loads((place / "report" / "summary.json").read_text())
    assert (summary["encoder"], summary["radius"], summary["failed"]) == ("photo-layers", 0.14, 0)
    assert not list(place.glob("report/*.resume"))
