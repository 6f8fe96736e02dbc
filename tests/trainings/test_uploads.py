"""Uploads keep their labels, read as the command reads them."""

import json

import pytest

from db.storage.uploads import open_upload
from reaas.data import open_dataset
from tests.service.stepped import refusal
from tests.support.tiny import coloured_images, npz_bytes
from tests.trainings.data import photos, reviews_csv, stored, zip_of

embedded_only = pytest.mark.parametrize("servers", ["embedded"], indirect=True)
FLAT = {name.partition("/")[2]: file for name, file in photos(4).items()}
IMAGES, LABELS = coloured_images(5)
FILES = {
    "signs.zip": zip_of(photos(6, top="signs/")),
    "listed.zip": zip_of(FLAT | {"metadata.csv": "file,label\n0.png,a\n1.png,a\n2.png,a\n3.png,b"}),
    "texts.zip": zip_of({f"{'ab'[n % 2]}/{n}.txt": f"word {n}" for n in range(4)}),
    "arrays.npz": npz_bytes(IMAGES, labels=LABELS),
    "reviews.csv": reviews_csv(6),
    "excel.csv": 'Export\nid;Text;Label\n7;für;3,0\n8;"a;\nb";4\n'.encode("utf-16"),
    "lines.jsonl": b'{"text": "a", "label": 1}\n{"text": "b", "label": "2.0"}',
}


def test_an_upload_is_the_data_set_that_the_command_would_read(service, alice, tmp_path):
    for name, content in FILES.items():
        (tmp_path / name).write_bytes(content)
        expected, upload = open_dataset(tmp_path / name), stored(alice, content, name=name)
        found = open_upload(service.database, upload["id"], lambda: None)
        assert (found.name, found.ids, found.labels) == (name, expected.ids, expected.labels)
        assert repr([*found.select([0, len(found) - 1])]) == repr([*expected][:: len(found) - 1])
        assert found.notes[0] == expected.notes[0]
        assert upload["classes"] == {label: found.labels.count(label) for label in found.labels}
        assert alice.get(f"/v1/uploads/{upload['id']}").json() == upload


@embedded_only
@pytest.mark.parametrize(
    ("content", "count", "cause"),
    [
        (zip_of(photos(4) | {"stray.png": FLAT["0.png"]}), 5, "lies beside the class folders"),
        (zip_of(photos(2, top="train/") | photos(4, top="test/")), 6, "are not classes"),
        (b'{"text": "a", "label": "x"}\n{"text": "b"}', 2, "line 2 has no label"),
        (b"text,label\na,%s\nb,y" % (b"x" * 300), 2, "1 to 255 printable"),
        (
            "\n".join(json.dumps({"text": "a", "label": n}) for n in range(1001)),
            1001,
            "1,001 class",
        ),
    ],
    ids=["stray", "parts", "gap", "long", "many"],
)
def test_inputs_whose_labels_are_unusable_still_upload(alice, content, count, cause):
    upload = stored(alice, content)
    assert (upload["count"], upload["classes"]) == (count, None)
    assert cause in upload["label_error"]


@embedded_only
def test_the_query_says_how_to_read_a_file(alice):
    table = "body,stars,mood\ncafé,1,sad\nthé,5,glad".encode("cp1252")
    refused = alice.post("/v1/uploads", content=table)
    assert "line 2 is not UTF-8" in refusal(refused, 422, "invalid_request")
    query = {"encoding": "cp1252", "text_column": "body", "label_column": "mood"}
    assert stored(alice, table, **query)["classes"] == {"glad": 1, "sad": 1}
    both = zip_of(photos(2, top="train/") | photos(4, top="test/"))
    assert stored(alice, both, part="test")["classes"] == {"blue": 2, "red": 2}
    once = {"content": both, "headers": {"Idempotency-Key": "k"}}
    assert alice.post("/v1/uploads?part=train", **once).json()["count"] == 2
    refusal(alice.post("/v1/uploads?part=test", **once), 409, "idempotency_conflict")


@embedded_only
@pytest.mark.parametrize("header", ["path,label", "thing,label", "path,label,text"])
def test_a_table_learns_nothing_of_the_servers_files(alice, tmp_path, header):
    def answers():
        table = f"{header}\n{tmp_path}/own.png,a\n{tmp_path}/own,b\n{tmp_path}/own.png,a"
        bodies = table, zip_of(FLAT | {"metadata.csv": table})
        found = [alice.post("/v1/uploads", content=body).json() for body in bodies]
        return [[own.get(name) for name in ("detail", "notes", "label_error")] for own in found]

    before = answers()
    for name in ("own.png", "own.jpg"):
        (tmp_path / name).write_bytes(FLAT["0.png"])
    assert answers() == before
    assert before[0][0]
