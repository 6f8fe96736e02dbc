"""`reaas check` against folders that someone has tampered with."""

import csv
import hashlib
import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from types import SimpleNamespace

import jwt
import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from joserfc import jws
from joserfc.jwk import OKPKey

import reaas
from reaas.data import open_dataset
from reaas.errors import ReaasError
from reaas.sdk.checking import check_file, check_folder
from reaas.sdk.packing import inline
from reaas.sdk.predictions import Predictions, rows_reference
from reaas.sdk.signatures import PublicKeys
from tests.client.files import encoded
from tests.hosted.heads import head_file, host, predict, sdk_of
from tests.service.stepped import SteppedService
from tests.support.stack import Stack
from tests.support.tiny import random_images

IMAGES = random_images(4)
# Sent as two jobs: the floats, and all the others.
INPUTS = [encoded(IMAGES[0]), IMAGES[1], encoded(IMAGES[2]), np.float32(IMAGES[3] / 255)]
INPUTS += [encoded(IMAGES[3]), random_images(1, side=5)[0]]
IDS = ["a", "=b", "c,\n", "d", "é", "f"]


@pytest.fixture(scope="module")
def run(tiny, tmp_path_factory):
    stack = Stack(tmp_path_factory.mktemp("home"))
    stack.add_encoder("tiny", tiny)
    service = SteppedService(stack)
    host(service.http("alice"), "pets", head_file(service))
    client, data = sdk_of(service, "alice"), {"images": INPUTS, "ids": IDS}
    yield SimpleNamespace(
        client=client,
        service=service,
        keys=client.signing_keys(),
        small=client.predict("pets", data),
        split=client.predict("pets", data, resume=stack.home / "journal"),
    )
    service.close()


@pytest.fixture
def faults(run, tmp_path):
    """Save the split run, let `change` alter its rows and lines, and check it."""

    def check(change=None, inputs=INPUTS, ids=IDS, found=run.split):
        found.save_folder(tmp_path, run.keys)
        table, lines = tmp_path / "results.csv", tmp_path / "certificates.jsonl"
        with table.open(newline="", encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        names, signed = list(rows[0]), [*map(json.loads, lines.read_text().splitlines())]
        if change:
            change(rows, signed)
        with table.open("w", newline="", encoding="utf-8-sig") as file:
            csv.writer(file).writerows([names, *(row.values() for row in rows), []])
        lines.write_text("".join(json.dumps(line) + "\n" for line in signed))
        dataset = inputs and open_dataset({"images": inputs, "ids": ids})
        return check_folder(tmp_path, PublicKeys(run.keys), dataset).faults

    return check


def test_a_file_holds_one_certificate_or_a_whole_run(run, tmp_path):
    def faults_of(*lines, inputs=None):
        (tmp_path / "file").write_text("\r\n".join(lines))
        return check_file(tmp_path / "file", PublicKeys(run.keys), inputs).faults

    tokens = run.split.certificates
    records = [json.dumps({"certificate": token}) for token in tokens]
    assert faults_of(tokens[2], "") == faults_of(records[2]) == faults_of(*records) == []
    assert faults_of(tokens[0], inputs=open_dataset(INPUTS[:1])) == []
    assert "not among" in faults_of(tokens[2], inputs=open_dataset(INPUTS[:1]))[0]
    assert "missing" in faults_of(*tokens[1:])[0]
    assert faults_of(tokens[0], tokens[0]) and faults_of(tokens[0][:-6] + "AAAAAA")
    for line in ("", '{"error": "bad"}', '{"certificate": null}', "{"):
        assert "no certificate" in faults_of(line)[0]


def part(value):
    return urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


def claims_in(line):
    return json.loads(urlsafe_b64decode(line["certificate"].split(".")[1] + "=="))


def test_an_untouched_folder_passes_however_its_inputs_travelled(run, faults):
    assert faults() == faults(found=run.small) == faults(inputs=None) == []
    assert faults(ids=[f"renamed {it}" for it in IDS]) == []
    claims = [reaas.verify_certificate(it.certificate, run.keys) for it in run.split]
    assert len({it["job"] for it in claims}) == 2
    assert (run.small.labels, run.small[-1].id) == (run.split.labels, "f")
    spelt = (
        b"P6\n8 8\n255\n" + IMAGES[1].tobytes(),
        b"F64\n8 8 3\n" + np.float64(INPUTS[3]).tobytes(),
    )
    assert [claims[i]["input_sha256"] for i in (1, 3)] == [
        hashlib.sha256(it).hexdigest() for it in spelt
    ]


def cell(name, value):
    return lambda rows, lines: rows[3].update({name: value(rows[3][name])})


def both(change):
    return lambda rows, lines: (change(rows), change(lines))


def swap(first, second):
    def change(items):
        items[first], items[second] = items[second], items[first]

    return change


def resigned(sign):
    def change(rows, lines):
        header = jwt.get_unverified_header(lines[3]["certificate"])
        rows[3]["radius"] = "9"
        old = lines[3]["certificate"].split(".")[2]
        lines[3]["certificate"] = sign(header, claims_in(lines[3]) | {"radius": 9}, old)

    return change


def foreign(kid):
    key = Ed25519PrivateKey.generate()
    return resigned(lambda h, claims, _: jwt.encode(claims, key, "EdDSA", {"kid": kid or h["kid"]}))


TAMPERING = {
    "label": (cell("label", lambda it: it + "s"), "row 4 ('d'): its label is"),
    "radius": (cell("radius", lambda it: np.nextafter(float(it), 9)), "row 4 ('d'): its radius"),
    "no radius": (cell("radius", lambda it: "nan"), "row 4 ('d'): its radius"),
    "chance": (cell("failure_probability", lambda it: 0), "row 4 ('d'): its failure_prob"),
    "an excuse": (cell("error", lambda it: "unreadable"), "row 4 ('d'): its error"),
    "id": (cell("id", lambda it: "e"), "row 4 ('e'): the certificate in its place is that of 'd'"),
    "rows swapped": (lambda rows, _: swap(3, 4)(rows), "row 4 ('é'): the certificate in its"),
    "order in a job": (both(swap(0, 2)), "row 1 ('c,\\n'): it is out of order"),
    "order of jobs": (both(swap(3, 4)), "rows 1 to 6: these are in another order"),
    "a row gone": (lambda rows, _: rows.pop(), "row 6 ('f'): it is missing from results.csv"),
    "a line gone": (lambda _, lines: lines.pop(), "row 6 ('f'): it has no certificate"),
    "both gone": (both(lambda it: it.pop(2)), "row 4 ('é'): a row is missing before it"),
    "the last gone": (both(list.pop), "row 5 ('é'): a row is missing after it"),
    "a job gone": (both(lambda it: it.pop(3)), "rows 1 to 5: these are not the 6 that were sent"),
    "all gone": (both(list.clear), "results.csv has no rows"),
    "a row twice": (both(lambda it: it.append(it[3])), "row 7 ('d'): it is out of order, or rep"),
    "claims": (
        resigned(lambda h, claims, old: f"{part(h)}.{part(claims)}.{old}"),
        "row 4 ('d'): the certificate's signature does not match",
    ),
    "alg none": (
        resigned(lambda h, claims, _: f"{part(h | {'alg': 'none'})}.{part(claims)}."),
        "row 4 ('d'): the certificate's `alg` is 'none'",
    ),
    "a shared secret": (
        resigned(lambda h, claims, _: jwt.encode(claims, "k" * 32, "HS256", {"kid": h["kid"]})),
        "row 4 ('d'): the certificate's `alg` is 'HS256'",
    ),
    "a foreign key": (foreign("mine"), "row 4 ('d'): the certificate is by another key"),
    "a borrowed kid": (foreign(None), "row 4 ('d'): the certificate's signature does not match"),
    "a list as kid": (
        resigned(lambda h, claims, old: f"{part(h | {'kid': []})}.{part(claims)}.{old}"),
        "row 4 ('d'): the certificate is not a compact JWS",
    ),
    "a number": (resigned(lambda *_: 7), "row 4 ('d'): the certificate is not a compact JWS"),
}


@pytest.mark.parametrize(("change", "fault"), TAMPERING.values(), ids=TAMPERING)
def test_tampering_is_caught_and_its_row_named(faults, change, fault):
    assert faults(change, inputs=None)[0].startswith(fault)


def test_a_changed_missing_or_added_input_is_caught(faults):
    changed = INPUTS[1].copy()
    changed[0, 0, 0] ^= 1
    [fault] = faults(inputs=[INPUTS[0], changed, *INPUTS[2:]])
    assert fault == "row 2 ('=b'): the input differs from the one that was signed"
    [fault] = faults(inputs=INPUTS[:5], ids=IDS[:5])
    assert fault == "row 6 ('f'): the input that was signed is not among the inputs"
    assert faults(inputs=[*INPUTS, changed], ids=[*IDS, "g"]) == ["the input 'g' has no row"]


def test_the_best_of_two_runs_or_a_radius_without_a_head_does_not_pass(run, faults):
    def borrow(token):
        return lambda rows, lines: lines[1].update(certificate=token)

    assert "its reference is not that of row 1" in faults(borrow(run.small[1].certificate))[0]
    data = {"images": INPUTS[1:2], "ids": IDS[1:2]}
    [bare] = run.client.submit_f2iperturb(data, [9], sign=True).results().values
    assert "not that of a prediction" in faults(borrow(bare["certificate"]))[0]


def by_hand(run, *jobs, **fields):
    """The answers to plain requests, joined. Each job maps its ids to the numbers of images."""
    ids, values = [], []
    for job in jobs:
        inputs = [{"id": name, **inline(IMAGES[number])} for name, number in job.items()]
        _, rows = predict(run.service, run.service.http("alice"), "pets", inputs=inputs, **fields)
        ids, values = [*ids, *job], values + rows
    return Predictions(ids, values)


@pytest.mark.parametrize(
    ("jobs", "reference", "fault"),
    [
        (
            [{"a": 0}, {"a": 1}],
            rows_reference("aa", "n"),
            "row 2 ('a'): it repeats the id of row 1",
        ),
        ([{"a": 0}, {"b": 1}], None, "2 jobs that no signed run ties together"),
        ([{"a": 0}, {"b": 1}], "case 7", "2 jobs that no signed run ties together"),
        ([{"a": 0}, {"b": 1}], rows_reference("ab", None), "2 jobs that no signed run ties"),
        ([{"a": 0}], rows_reference("ab", "n"), "these are not the 2 that were sent"),
    ],
)
def test_rows_picked_from_plain_requests_do_not_pass(run, faults, jobs, reference, fault):
    [found] = faults(found=by_hand(run, *jobs, reference=reference), inputs=None)
    assert fault in found


def test_the_jobs_of_a_run_must_ask_for_one_radius(run, faults):
    reference = rows_reference("ab", "n")
    first = by_hand(run, {"a": 0}, reference=reference, radius=0.1)
    second = by_hand(run, {"b": 1}, reference=reference, radius=0.2)
    [fault] = faults(found=Predictions(["a", "b"], first.values + second.values), inputs=None)
    assert fault == "row 2 ('b'): its requested_radius is not that of row 1"


def test_one_plain_job_passes_but_not_as_a_whole_run(run, tmp_path):
    for found, is_a_run in ((by_hand(run, {"a": 0, "b": 1}), False), (run.split, True)):
        found.save_folder(tmp_path, run.keys)
        checked = check_folder(tmp_path, PublicKeys(run.keys))
        assert (checked.faults, checked.is_a_run) == ([], is_a_run)


def test_a_job_of_a_second_run_on_the_same_rows_does_not_pass(run, faults, tmp_path):
    again = run.client.predict("pets", {"images": INPUTS, "ids": IDS}, resume=tmp_path / "again")
    values = [*run.split.values[:3], again.values[3], *run.split.values[4:]]
    [fault] = faults(found=Predictions(IDS, values))
    assert fault == "row 4 ('d'): its reference is not that of row 1"


def test_either_name_of_the_algorithm_verifies_among_keys_of_other_kinds():
    key = OKPKey.generate_key("Ed25519", {"kid": "ours", "alg": "Ed25519"})
    others = [{"kty": "RSA", "kid": "r"}, {"kty": "OKP", "crv": "Ed25519", "x": "short"}, 7]
    keys = {"keys": [*others, key.as_dict(private=False)]}

    def signed(claims):
        header = {"alg": "Ed25519", "kid": "ours"}
        return jws.serialize_compact(header, json.dumps(claims), key, ["Ed25519"])

    assert reaas.verify_certificate(signed({"input_sha256": "0"}), keys) == {"input_sha256": "0"}
    with pytest.raises(ReaasError, match="newer format"):
        reaas.verify_certificate(signed({"input_sha256": "0", "version": 2}), keys)


def test_an_input_that_failed_is_named_and_its_folder_does_not_pass(run, faults):
    with pytest.warns(UserWarning, match="input '1': .*decode"):
        found = run.client.predict("pets", [INPUTS[0], b"junk"])
    assert (found[1].label, found[1].radius, found.queries) == (None, None, 2)
    [fault] = faults(found=found, inputs=None)
    assert fault.startswith("row 2 ('1'): it has no certificate (the image does not decode")


@pytest.mark.parametrize("keys", [[], {}, {"keys": []}, {"keys": [{"crv": "Ed25519", "kid": "a"}]}])
def test_keys_that_are_none_are_refused(keys):
    with pytest.raises(ReaasError, match="keys"):
        PublicKeys(keys)


def test_a_second_column_of_labels_is_refused(run, tmp_path):
    run.small.save_folder(tmp_path, run.keys)
    table = tmp_path / "results.csv"
    table.write_bytes(table.read_bytes().replace(b"id,", b"id,label,", 1))
    with pytest.raises(ReaasError, match="first line must be id,label,radius"):
        check_folder(tmp_path, PublicKeys(run.keys))
