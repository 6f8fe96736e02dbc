"""The commands and calls around a hosted classifier, in this process."""

import json
import re

import numpy as np
import pytest
from structlog.testing import capture_logs
from typer.testing import CliRunner

import reaas
from db.catalog.signing import revoke_key
from reaas import cli, verify_certificate
from reaas.errors import USELESS_RADII, ReaasError
from reaas.report.radius_text import floored
from service.commands import operations
from tests.client.files import write_npz
from tests.hosted.conftest import embedded_only
from tests.hosted.heads import head_file, host, predict, sdk_of
from tests.service.stepped import inputs, quota
from tests.support.tiny import random_images

pytestmark = embedded_only


@pytest.fixture
def client(service, monkeypatch, tmp_path):
    client = sdk_of(service, "alice")
    client.progress = type(client.progress)(shown=True)
    for module in (cli.classifiers, cli.jobs, cli.verify):
        monkeypatch.setattr(module, "connect", lambda: client)
    monkeypatch.chdir(tmp_path)
    return client


def run(*arguments, app=cli.app):
    with capture_logs():  # the service's, which share this process's output
        done = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done


def test_a_head_is_added_listed_used_and_deleted(service, client, tmp_path):
    (tmp_path / "head.safetensors").write_bytes(head_file(service))
    (tmp_path / "summary.json").write_text('{"resize": 8}')
    write_npz(tmp_path / "new.npz", images=random_images(3))
    added = run("classifiers", "add", "pets", ".")
    [listed] = json.loads(run("classifiers", "list", "--json").stdout)
    assert listed["digest"] in added.stdout and "--resize 8" in added.stderr
    assert run("classifiers", "list").stdout.splitlines()[1].split()[:3] == [
        "pets",
        "tiny",
        "margin",
    ]

    radii = client.predict("pets", "new.npz").radii
    needed = np.median(radii)
    printed = run("predict", "new.npz", "--classifier", "pets", "--radius", needed, "--out", "o")
    shown = [line.split() for line in printed.stdout.splitlines()[1:]]
    assert all(0.999 * it < float(row[2]) <= it for it, row in zip(radii, shown, strict=True))
    assert [row[3] == "yes" for row in shown] == (radii > needed).tolist()
    (tmp_path / "provider.json").write_text(json.dumps(client.signing_keys()))
    checked = " ".join(run("check", "o", "--keys", "o/../provider.json").stdout.split())
    assert "none missing" in checked and "not checked" in checked and "size 8 x 8 x 3" in checked
    assert f"Requested radius {needed}" in checked and "No change to an image's pixels" in checked
    assert f"every value by {floored(255 * needed / 192**0.5)} of its 255 levels" in checked
    (tmp_path / "outside.json").symlink_to("o/jwks.json")
    (tmp_path / "o" / "inside.json").symlink_to("../provider.json")
    for keys in ("o/jwks.json", "outside.json", "o/inside.json"):
        with pytest.raises(ReaasError, match="came with the results"):
            run("check", "o", "--keys", keys)

    (tmp_path / "results.csv").write_text("of certify")
    with pytest.raises(ReaasError, match="another command"):
        run("predict", "new.npz", "--classifier", "pets", "--out", ".")
    run("classifiers", "delete", "pets")
    for name in ("pets", ".."):
        with pytest.raises(ReaasError, match="there is no classifier"):
            run("classifiers", "delete", name)


@pytest.mark.parametrize(
    ("command", "written"),
    [
        ("features new.npz --out f.npz", "f.npz"),
        ("predict new.npz --classifier pets --out o", "o/results.csv"),
        ("verify new.npz --no-attack --negatives 1 --out o", "o/results.csv"),
    ],
)
def test_a_finished_run_is_replaced_only_if_asked_and_an_unfinished_one_resumes(
    service, client, alice, tmp_path, monkeypatch, command, written
):
    def interrupt(job):
        job.wait()
        raise ReaasError("interrupted")

    host(alice, "pets", head_file(service))
    write_npz(tmp_path / "new.npz", images=random_images(2))
    run(*command.split())
    price = quota(alice)["used"]
    (tmp_path / written).write_text("finished")
    with pytest.raises(ReaasError, match="add --overwrite"):
        run(*command.split())
    assert ((tmp_path / written).read_text(), quota(alice)["used"]) == ("finished", price)
    with monkeypatch.context() as patch, pytest.raises(ReaasError, match="interrupted"):
        patch.setattr(reaas.Job, "results", interrupt)
        run(*command.split(), "--overwrite")
    run(*command.split())
    assert (tmp_path / written).read_bytes() != b"finished" and quota(alice)["used"] == 2 * price


def test_a_repeated_input_passes_and_check_says_so(service, client, alice, tmp_path):
    host(alice, "pets", head_file(service))
    write_npz(tmp_path / "new.npz", images=random_images(1).repeat(2, axis=0))
    assert "refuse" not in run("predict", "new.npz", "--classifier", "pets", "--out", "o").stderr
    (tmp_path / "keys.json").write_text(json.dumps(client.signing_keys()))
    assert re.search("Repeats +1 of them", run("check", "o", "--keys", "keys.json").stdout)


def test_a_download_replaces_a_file_only_if_asked(client, tmp_path):
    command = "jobs", "download", client.submit_features(random_images(1)).id, "--out", "f.csv"
    (tmp_path / "f.csv").write_text("mine")
    with pytest.raises(ReaasError, match="add --overwrite"):
        run(*command)
    run(*command, "--overwrite")
    assert (tmp_path / "f.csv").read_text().startswith("id,")


def test_a_bad_name_to_publish_under_is_refused_before_anything_is_spent(client, alice):
    data = random_images(4), [0, 1, 0, 1]
    with pytest.raises(ReaasError, match="a classifier's name"):
        reaas.certify(data, data, "out", client=client, publish="my pets")
    assert quota(alice)["used"] == 0


def test_a_small_prediction_is_one_request(service, client, alice):
    host(alice, "pets", head_file(service))
    sent = []
    client.transport._http.event_hooks["request"] = [lambda it: sent.append(it.url.path)]
    [answer] = client.predict("pets", random_images(1))
    assert answer.radius > 0 and sent == ["/v1/predictions"]
    with pytest.raises(ReaasError, match="pets takes images, not texts"):
        client.predict("pets", ["a text"])


def test_a_small_call_still_warns_of_useless_radii(service, client):
    service.copy_encoder("tiny", "loose", warnings=[f"{USELESS_RADII}."])
    with pytest.warns(UserWarning, match="too small to use"):
        client.f2iperturb(random_images(1), [1.0], encoder="loose")


def test_rotate_prints_the_key_that_now_signs(service, client, monkeypatch):
    monkeypatch.setattr("service.settings.load_settings", lambda: service.stack.settings)
    [old] = client.signing_keys()["keys"]
    new = run("rotate", app=operations.signing).stdout.strip()
    rows = [line.split() for line in run("list", app=operations.signing).stdout.splitlines()[1:]]
    assert [(row[0], row[-1]) for row in rows] == [(new, "yes"), (old["kid"], "-")]


def test_certificates_of_a_revoked_key_fail_against_the_published_keys(service, client):
    alice = service.http("alice")
    host(alice, "signed", head_file(service))
    _, [answer] = predict(service, alice, "signed", inputs=inputs(1))
    keys = client.signing_keys()
    assert verify_certificate(answer["certificate"], keys)
    service.change(revoke_key, keys["keys"][0]["kid"])
    with pytest.raises(ReaasError):
        verify_certificate(answer["certificate"], client.signing_keys())
