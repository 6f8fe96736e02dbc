"""`reaas-server`: its commands, its settings, the migrations, and the supervisor."""

import json
import os
import socket
import subprocess
import sys

import httpx
import psutil
import pytest

from db.catalog import encoders
from db.operations.actions import read_log
from models.bundled import bundled_encoders
from service import cli
from service.commands import transaction
from service.commands.serve import answers
from service.registration import register_bundles
from service.settings import load_settings
from service.supervisor import embedded_service
from tests.service.stepped import inputs, submit
from tests.support.servers import free_port, wait_until
from tests.support.tiny import save_tiny_encoder


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    """Run a command on a new home. Returns its output, or its error."""
    for name in [name for name in os.environ if name.startswith("REAAS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("REAAS_HOME", str(tmp_path / "new home?"))

    def call(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["reaas-server", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code or capsys.readouterr().out

    return call


def test_keys_and_accounts_work_on_a_new_home(run):
    key = run("keys", "create", "[b]ada", "--admin")
    assert key.startswith("reaas_")
    assert key.split() == [key.strip()]
    key_id, account, prefix, admin, *dates = run("keys", "list").splitlines()[1].split()
    assert (account, prefix, admin, dates[2:]) == ("[b]ada", key[:12], "yes", ["-"] * 4)
    run("keys", "revoke", key_id)
    assert len(run("keys", "list").splitlines()[1].split()) == 11
    run("accounts", "set", "[b]ada", "--queries", "1000", "--seconds", "7")
    run("accounts", "set", "[b]ada", "--seconds", "none")
    assert run("accounts", "list").split()[-7:] == ["[b]ada", "0", "1,000", "0.00", "-", "0", "-"]


def test_commands_say_when_they_create_an_account_and_are_logged(run, monkeypatch, capsys):
    def said(*arguments):
        monkeypatch.setattr(sys, "argv", ["reaas-server", *arguments])
        with pytest.raises(SystemExit):
            cli.main()
        return capsys.readouterr().err

    assert "which expires on" in said("keys", "create", "alice", "--expires", "30")
    assert "new account" not in said("accounts", "set", "alice", "--queries", "5")
    mistyped = said("accounts", "set", "alcie", "--queries", "5")
    assert mistyped.startswith("Created the new account 'alcie'. (There is also 'alice'.)")
    assert "more than 0" in run("keys", "create", "bob", "--expires", "0")
    with transaction() as connection:
        entries, _ = read_log(connection, 10)
    assert [(it.via, it.account) for it in entries] == [("command", "alcie")] * 2 + [
        ("command", "alice")
    ] * 3


def test_encoders_are_added_chosen_and_retired(run, tiny):
    for name in ("first", "second", "second"):
        assert "6 features" in run("encoders", "add", name, tiny, "--std", "0.5,0.5,0.5")

    def listed():
        return [line.split()[:2] for line in run("encoders", "list").splitlines()[1:]]

    run("encoders", "default", "second")
    assert listed() == [["second", "yes"], ["first", "-"]]
    run("encoders", "retire", "second")
    assert listed() == [["first", "yes"]]


def test_usage_comes_as_a_table_csv_or_json(run, service, monkeypatch):
    submit(service.http("=1+1"), inputs=inputs(3))
    service.work()
    monkeypatch.setenv("REAAS_DATABASE_URL", service.stack.settings.database_url)
    assert run("usage", "--by", "account,kind").split()[4:7] == ["=1+1", "features", "3"]
    assert run("usage", "--by", "account", "--format", "csv").splitlines()[1].startswith("'=1+1,3,")
    assert json.loads(run("usage", "--format", "json"))["data"][0]["queries"] == 3
    assert json.loads(run("usage", "--to", "2020-01-01", "--format", "json")) == {"data": []}


def test_a_mistake_is_one_line_that_names_it(run, tiny, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, words in [
            (["keys", "revoke", "key_1"], "no key 'key_1'"),
            (["keys", "create", "a\nb"], "printable"),
            (["accounts", "suspend", "nobody"], "no account 'nobody'"),
            (["accounts", "set", "a", "--queries", "-1"], "--queries"),
            (["encoders", "add", "a b", tiny], "name"),
            (["encoders", "add", "a", "missing.onnx"], "not a file"),
            (["encoders", "add", "a", tiny, "--mean", "x"], "--mean"),
            (["usage", "--from", "yesterday"], "--from"),
            (["up", "--port", taken.getsockname()[1]], "cannot listen"),
        ]:
            (line,) = run(*arguments).splitlines()
            assert line.startswith("Error: ")
            assert words in line
    for name, value, words in [
        ("REAAS_LEASE_SECONDS", "0", "REAAS_LEASE_SECONDS"),
        ("REAAS_WEBHOOK_ALLOW", "10.0.0.0/8, lan", "REAAS_WEBHOOK_ALLOW"),
        ("REAAS_BROKER_URL", "amqp://localhost", "REAAS_BROKER_URL"),
        ("REAAS_DATABASE_URL", f"postgresql://a:hush@127.0.0.1:{free_port()}/b", "unavailable"),
    ]:
        with monkeypatch.context() as patch:
            patch.setenv(name, value)
            (line,) = run("keys", "list").splitlines()
        assert words in line
        assert "hush" not in line


def test_bundles_register_once_and_a_new_version_keeps_the_old(service, tmp_path, monkeypatch):
    def served():
        return [
            (encoder.name, encoder.digest) for encoder in service.change(encoders.served_encoders)
        ]

    file = save_tiny_encoder(tmp_path / "bundled", seed=1)
    monkeypatch.setattr("models.bundled.bundled_encoders", lambda: [("bundled", file)])
    assert [register_bundles(service.database) for _ in range(2)] == [["bundled"], []]
    (name, old), _ = served()
    assert name == "bundled"
    save_tiny_encoder(file, seed=2)
    register_bundles(service.database)
    assert served()[0][0] == "bundled"
    assert dict(served())[f"bundled-{old[-8:]}"] == old
    service.change(encoders.retire_encoder, "bundled")
    assert register_bundles(service.database) == []


def test_an_upgrade_brings_cosine_and_keeps_the_providers_own_default(service, monkeypatch):
    def listed():
        encoders = service.http("alice").get("/v1/encoders").json()["data"]
        return [(one["name"], one["default"], one["restricted"]) for one in encoders]

    files, own = dict(bundled_encoders()), listed()
    monkeypatch.setattr("models.bundled.bundled_encoders", lambda: [("cosine", files["cosine"])])
    assert register_bundles(service.database) == ["cosine"]
    assert listed() == [*own, ("cosine", False, False)]
    monkeypatch.setattr("models.bundled.bundled_encoders", lambda: [("pca", files["pca"])])
    register_bundles(service.database)
    assert ("pca", True, True) in listed()


def test_only_a_pool_child_needs_torch_and_help_needs_no_libraries():
    code = """
import sys, service.cli
assert not {"torch", "sqlalchemy", "flask", "celery"} & sys.modules.keys()
import service.servers, service.registration, workers.scheduler, workers.worker, models.bundled
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-P", "-c", code], check=True)


def test_up_restarts_a_part_and_takes_them_all_with_it(run, tiny, tmp_path, monkeypatch):
    for package in ("tasks", "models", "service"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("raise SystemExit('shadowed')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REAAS_BUNDLED_ENCODERS", "no")
    monkeypatch.setenv("REAAS_WORKER_PROCESSES", "1")
    run("encoders", "add", "tiny", tiny)
    with embedded_service(load_settings().home) as service:
        (up,) = [child for child in psutil.Process().children() if "up" in child.cmdline()]
        next(child for child in up.children() if "api" in child.cmdline()).kill()
        wait_until(lambda: "restarting" in service.log.read_text(), "a restart")
        wait_until(lambda: answers(service.url), "the new API")
        headers = {"Authorization": f"Bearer {service.key}", "Prefer": "wait=60"}
        body = {"inputs": inputs(1)}
        response = httpx.post(f"{service.url}/v1/features", json=body, headers=headers, timeout=90)
        assert response.json()["status"] == "succeeded"
        family = up.children(recursive=True)
        up.kill()
        wait_until(lambda: not any(map(is_alive, family)), "the parts to stop")


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
