"""A home and a backup of ef1a60e open whole, on both databases."""

import json
from contextlib import closing

import jwt
import numpy as np

import reaas
from tests.released import homes
from tests.released.compare import assert_same, assert_unchanged, only
from tests.released.homes import USAGE, get, signed_in
from tests.released.release import SECOND
from tests.service.stepped import SteppedService, job, results
from tests.support.stack import Stack

SAVED, END = SECOND.home["saved"], SECOND.home["end"]
QUEUED = [name for name, saved in SAVED["jobs"].items() if saved["status"] == "queued"]
PAGES = ("uploads", "webhooks/secret", "classifiers")
OLD_KEYS = json.loads((SECOND.stored / "provider.json").read_bytes())["keys"]
# The record is in float32, and a stored encoder may draw in bfloat16.
DRAW_SLACK = 0.05


def test_the_stored_home_has_queued_jobs_of_each_new_kind_and_a_head_of_each_certifier():
    kinds = {SAVED["jobs"][name]["kind"] for name in QUEUED}
    assert kinds == {"features", "f2iperturb", "samples", "predictions"}
    assert len({head["name"] for head in SAVED["classifiers"]["data"]}) == 6
    assert len(OLD_KEYS) == 2
    plain, adapted = (draws(SAVED["results"][f"{name} draws"]) for name in ("plain", "adapted"))
    assert distance(plain, adapted) > 3 * DRAW_SLACK  # so a lost adapter would show


def test_a_home_upgrades_and_its_jobs_finish(servers, request, tmp_path):
    urls = homes.server_urls(servers)
    if servers:
        homes.upgrade_postgres(SECOND, tmp_path, request.getfixturevalue("released_code"), urls)
    else:
        homes.upgrade_sqlite(SECOND, tmp_path)
    signer = check_whole(tmp_path, urls)
    assert signer == OLD_KEYS[0]["kid"]


def test_a_backup_restores_and_its_jobs_finish(servers, tmp_path):
    urls = homes.server_urls(servers)
    homes.restore_backup(SECOND, tmp_path, urls)
    signer = check_whole(tmp_path, urls)
    assert signer != OLD_KEYS[1]["kid"]


def check_whole(home, urls):
    """Returns the id of the key that signs."""
    with closing(SteppedService(Stack(home, **urls))) as service:
        homes.check_nothing_changed(SECOND, service, PAGES)
        alice = signed_in(SECOND, service, "alice")
        keys = alice.get("/.well-known/jwks.json").json()
        assert_same(keys["keys"][-2:], OLD_KEYS, "keys")
        check_old_certificates(keys)
        service.work()
        for name in QUEUED:
            check_ends_as_it_did(name, alice, keys)
        check_billed_once(alice)
        [signed] = results(alice, END["jobs"]["queued signed radii"]["id"])
        return jwt.get_unverified_header(signed["certificate"])["kid"]


def check_old_certificates(keys):
    signed = [row for rows in SAVED["results"].values() for row in rows if "certificate" in row]
    assert len(signed) == 27
    for row in signed:
        claims = reaas.verify_certificate(row["certificate"], keys)
        assert (claims["label"], claims["radius"]) == (row.get("label"), row["radius"])


def check_ends_as_it_did(name, alice, keys):
    job_id, then = END["jobs"][name]["id"], END["results"][name]
    now = results(alice, job_id)
    assert_same(job(alice, job_id), only(END["jobs"][name], "status", "counts"), name)
    if name.endswith("draws"):
        assert distance(draws(now), draws(then)) < DRAW_SLACK, name
    elif "noise" in name:  # which votes are cast is random, and few go astray
        assert_same(now, [only(row, "id", "label", "threat") for row in then], name)
        assert all(
            0.5 < new["radius"] / old["radius"] < 2 for new, old in zip(now, then, strict=True)
        )
    elif name.endswith("features"):
        assert_same(now, [without(row, "features") for row in then], name)
        np.testing.assert_allclose(features(now), features(then), atol=1e-5, err_msg=name)
    else:
        assert_unchanged(now, [without(row, "certificate") for row in then], name)
    for new, old in zip(now, then, strict=True):
        if "certificate" in old:
            claims, earlier = (
                reaas.verify_certificate(row["certificate"], keys) for row in (new, old)
            )
            kept = ("input_sha256", "input_id", "encoder_digest", "classifier_digest", "label")
            assert_same(claims, only(earlier, *kept), name)


def check_billed_once(alice):
    billed = {name: job(alice, END["jobs"][name]["id"])["queries"] for name in QUEUED}
    expected = {name: END["jobs"][name]["queries"] for name in QUEUED if "noise" not in name}
    assert_same(billed, expected, "queries")
    before, after = (
        sum(row["queries"] for row in rows) for rows in (SAVED["usage"], get(alice, USAGE)["data"])
    )
    assert after == before + sum(billed.values())
    assert get(alice, "account")["quotas"]["queries"]["reserved"] == 0


def without(row, name):
    return {key: value for key, value in row.items() if key != name}


def features(rows):
    return np.array([row["features"] for row in rows])


def draws(rows):
    return np.array([row["samples"] for row in rows])


def distance(now, then):
    return np.linalg.norm(now - then) / np.linalg.norm(then)
