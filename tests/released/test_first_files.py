"""Today's client, on the home and the files that 7a53f9d wrote."""

import shutil
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

import reaas
from models import load_encoder, save_encoder
from reaas.data import open_dataset, to_pixels
from tests.released import homes
from tests.released.compare import assert_alike, certificates, only, summary
from tests.released.release import FIRST
from tests.service.stepped import SteppedService
from tests.support.stack import Stack, prepared_encoder

STORED, HOME = FIRST.stored, FIRST.home
DATA, SAVED = STORED / "data", HOME["saved"]
DIGESTS = {encoder["name"]: encoder["digest"] for encoder in SAVED["encoders"]["data"]}
FIGURES = ("count", "accuracy", "acr", "certified_accuracy", "encoder_digest", "resize", "failed")
# What a certificate of an image owes to the default method.
TIGHTENED = r"\.(radius|acr|certified_accuracy)\b"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    homes.upgrade_sqlite(FIRST, home)
    with closing(SteppedService(Stack(home))) as service, service.serving():
        yield service.stack


def column(job, name):
    return [result.get(name) for result in SAVED["results"][job]]


def nullable(radii):
    return [None if np.isnan(radius) else radius for radius in radii.tolist()]


def test_a_program_written_for_the_release(stack, tmp_path):
    images, texts = np.load(DATA / "test.npz")["images"], DATA / "test.csv"
    radii = [0.5, None, 0.05, 2.0]
    with reaas.Client(stack.url, stack.key("program")) as client:
        job = client.submit_features(texts, encoder="lstm", metadata={"run": 1})
        results = client.job(job.wait(120).id).results()
        results.save(tmp_path / "features.csv")
        found = client.verify(images, negatives=2)
        with pytest.raises(reaas.ReaasError) as refusal:
            client.job("job_missing")
        now = {
            "digests": {encoder.name: encoder.digest for encoder in client.encoders()},
            "job": [job.status, *map(len, (job.ids, results.ids, results.values)), results.errors],
            "image features": client.features(images).tolist(),
            "lstm features": results.features.tolist(),
            "local radii": nullable(client.f2iperturb(images, radii, method="local")),
            "pooled radii": nullable(client.f2iperturb(texts, radii)),
            "verified radii": [values["radii"] for values in found.values],
            "acr_cl": found.summary["acr_cl"],
            "summary": reaas.certify(DATA / "train.csv", texts, tmp_path / "out", client=client),
            "synonyms": [word.synonyms for word in client.synonyms("bad").data],
            "refusal": [refusal.value.code, refusal.value.status],
            "jobs": len(list(client.jobs())),
            "usage": {row.kind: row.queries for row in client.usage("2000-01-01", by="kind")},
        }
    then = {
        "digests": DIGESTS,
        "job": ["succeeded", 1, 4, 4, {}],
        **{name: column(name, "features") for name in ("image features", "lstm features")},
        **{name: column(name, "radius") for name in ("local radii", "pooled radii")},
        "verified radii": column("drawn negatives", "radii"),
        "acr_cl": SAVED["jobs"]["drawn negatives"]["summary"]["acr_cl"],
        "summary": only(summary(STORED / "certify/text"), "count", "accuracy", "queries_spent"),
        "synonyms": [["poor", "awful"]],
        "refusal": ["not_found", 404],
        "jobs": 8,
        "usage": {"features": 4 + 4 + 24 + 4, "f2iperturb": 3 + 3 + 4, "verifications": 4},
    }
    assert_alike(now, then, tightened="local radii")


@pytest.mark.parametrize(("name", "test"), [("image", "test.npz"), ("text", "test.csv")])
def test_certify_from_a_released_folder(name, test, stack, tmp_path):
    folder = STORED / "certify" / name
    with reaas.Client(stack.url, HOME["keys"]["carol"]) as client:
        now = reaas.certify(None, DATA / test, tmp_path, client=client, head_from=folder)
    tightened = TIGHTENED if name == "image" else None
    assert_alike(now, only(summary(folder), *FIGURES), tightened=tightened)
    assert_alike(certificates(tmp_path), certificates(folder), tightened=tightened)


def as_resized_then(name):
    """The pixels that the run sent. --resize rounded them to 8 bits, which it no longer does."""
    data = open_dataset(DATA / name)

    def small(image):
        planes = (Image.fromarray(plane) for plane in to_pixels(image).transpose(2, 0, 1))
        return np.dstack([plane.resize((8, 8), Image.Resampling.BILINEAR) for plane in planes])

    return {"images": [*map(small, data)], "labels": data.labels, "ids": data.ids}


def test_an_interrupted_certify_is_picked_up_and_pays_for_nothing_twice(stack, tmp_path):
    out = shutil.copytree(STORED / "certify/interrupted", tmp_path / "out")
    with reaas.Client(stack.url, HOME["keys"]["carol"]) as client:
        before = [job.id for job in client.jobs()]
        reaas.certify(as_resized_then("train.npz"), as_resized_then("test.npz"), out, client=client)
        assert [job.id for job in client.jobs()] == before
    assert_alike(certificates(out), certificates(STORED / "certify/image"), tightened=TIGHTENED)
    assert not (out / "certify.resume").exists()


def test_encoder_files_keep_their_digests_and_features(stack, tmp_path):
    with reaas.Client(stack.url, stack.key("files")) as client:
        for name, digest in DIGESTS.items():
            file, copy = STORED / "encoders" / f"{name}.safetensors", tmp_path / name
            save_encoder(load_encoder(file), copy)
            assert prepared_encoder(file).digest == prepared_encoder(copy).digest == digest
            inputs = DATA / ("test.npz" if name == "image" else "test.csv")
            features = client.features(inputs, encoder=digest)
            assert_alike(features.tolist(), column(f"{name} features", "features"))
