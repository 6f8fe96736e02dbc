"""`encoders add`, `pull` and `refresh`, and `adapt`, as a provider types them."""

from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from db.catalog import encoders
from models.encoder import EXAMINATION
from reaas.errors import ReaasError
from service.cli import app
from tests.pretrained.folders import image_folder, smooth_images, text_folder
from tests.support.servers import free_port
from tests.support.stack import Stack
from tests.support.tiny import save_tiny_encoder


@pytest.fixture
def stack(tmp_path):
    yield (stack := Stack(tmp_path / "home"))
    stack.close()


@pytest.fixture
def run(stack):
    def command(*arguments):
        environment = {name: it for name, it in stack.environment.items() if "REAAS_" in name}
        done = CliRunner().invoke(
            app, [*map(str, arguments)], env=environment, catch_exceptions=False
        )
        assert done.exit_code == 0, done.output
        return done.output

    return command


def served(stack):
    with stack.database.reading() as connection:
        return {it.name: it for it in encoders.served_encoders(connection)}


def test_a_prompt_makes_another_encoder(stack, run, tmp_path):
    folder = text_folder(tmp_path / "model")
    run("encoders", "add", "plain", folder)
    run("encoders", "add", "prompted", folder, "--prompt", "the film ")
    plain, prompted = (served(stack)[name] for name in ("plain", "prompted"))
    assert plain.digest != prompted.digest
    assert (plain.facts.max_words, prompted.facts.max_words) == (12, 10)


def test_a_provider_adds_a_model_adapts_it_and_serves_it_to_one_account(stack, run, tmp_path):
    folder, adapter = image_folder(tmp_path / "model"), tmp_path / "adapter"
    assert "Certifies: L2 changes, by noise (not adapted" in run("encoders", "add", "plain", folder)
    np.savez(tmp_path / "photos.npz", images=smooth_images(20))
    flags = ["--out", adapter, "--minutes", 0.01, "--noise", "0.1,0.3"]
    printed = run("adapt", "plain", tmp_path / "photos.npz", *flags)
    assert "on 2 held-out images" in printed and f"--pooling cls --adapter {adapter}" in printed
    assert not list(tmp_path.glob("*.checkpoint"))
    flags = ["--adapter", adapter, "--account", "alice"]
    with pytest.raises(ReaasError, match="alice"):
        run("encoders", "add", "adapted", folder, *flags)
    stack.key("alice")
    assert "adapted for sigma 0.1 to 0.3" in run("encoders", "add", "adapted", folder, *flags)
    assert run("encoders", "list").splitlines()[2].split()[-4:] == ["0.1", "to", "0.3", "alice"]


@pytest.mark.parametrize(
    ("encoder", "flags", "message"),
    [
        ("tiny", [], "only an image model of transformers"),
        ("typo", [], "'typo' is no served encoder"),
        ("tiny", ["--noise", "0.5,0.2"], "--noise takes two rising numbers"),
        ("tiny", ["--minutes", "nan"], "--minutes must be above 0"),
    ],
)
def test_adapt_refuses_what_it_cannot_do(encoder, flags, message, stack, run, tmp_path):
    stack.add_encoder("tiny", save_tiny_encoder(tmp_path / "tiny"))
    np.savez(tmp_path / "photos.npz", images=smooth_images(20))
    with pytest.raises(ReaasError, match=message):
        run("adapt", encoder, tmp_path / "photos.npz", "--out", tmp_path / "out", *flags)


@pytest.mark.parametrize("command", [["encoders", "refresh"], ["migrate"]])
def test_what_an_earlier_release_found_is_worked_out_again(command, stack, run, tmp_path):
    run("encoders", "add", "tiny", save_tiny_encoder(tmp_path / "tiny"), "--terms", "Any use")
    new = served(stack)["tiny"]
    old = replace(new.facts, methods=["lipschitz"], costs={"features": 9.0}, version=1)
    with stack.database.writing() as connection:
        content = encoders.read_encoder_file(connection, new.digest)
        encoders.refresh_encoder(connection, new.digest, content, old)
    assert f"Refreshed tiny ({new.digest})" in run(*command)
    again = served(stack)["tiny"]
    assert (again.facts.costs, again.facts.methods) == (new.facts.costs, new.facts.methods)
    assert (again.terms, again.facts.version) == ("Any use", EXAMINATION)
    assert "Refreshed" not in run("migrate")


def test_without_a_hub_pull_lists_its_encoders_and_registers_nothing(stack, run, tmp_path):
    assert [line.split()[0] for line in run("encoders", "pull").splitlines()[1:]] == [
        "photo-small",
        "photo-layers",
        "photo-224",
        "text-small",
    ]
    stack.environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    stack.environment |= dict.fromkeys(["HF_HOME", "HF_HUB_CACHE"], str(tmp_path / "empty"))
    failed = stack.command("encoders", "pull", "text-small", check=False)
    assert "could not be downloaded from the hub" in failed.stderr.splitlines()[-1]
    assert failed.returncode == 1 and "Traceback" not in failed.stderr
    assert served(stack) == {} and stack.rows("SELECT count(*) FROM encoder_files") == [(0,)]
