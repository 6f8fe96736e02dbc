"""What a provider learns of a run's names and order: nothing that tells the classes."""

import io
import json
from dataclasses import replace
from zipfile import ZipFile

import numpy as np
import pytest

import reaas
from reaas.certification.methods.seaas.method import Seaas
from reaas.certification.options import CertifyOptions
from reaas.certification.pipeline import run
from reaas.certification.request import open_request
from reaas.data import open_dataset, to_pixels
from reaas.data.formats.zips import ID_COMMENT
from reaas.sdk.journal import Journal
from reaas.sdk.session import Session
from tests.client.files import encoded, write_folder
from tests.hosted.heads import sdk_of
from tests.service.conftest import tiny
from tests.service.stepped import SteppedService
from tests.support.stack import Stack
from tests.support.tiny import random_images

__all__ = ["tiny"]

# In the order of their classes, as a folder is. The first half is dark.
IMAGES = random_images(60) // 8 + np.uint8([0, 220]).repeat(30)[:, None, None, None]
NAMES = [f"{'melanoma' if n < 30 else 'mole'}/patient-{n:02}.png" for n in range(60)]
FILES = {"images": [*map(encoded, IMAGES)], "ids": NAMES}


class Provider:
    """A client whose requests are kept, as a curious provider would keep them."""

    def __init__(self, service, account, folder):
        self.client, self.bodies, self.uploads = sdk_of(service, account), [], []
        self._folder = folder
        self.client.transport._http.event_hooks["request"] = [self._keep]

    def _keep(self, request):
        self.bodies.append(body := request.read())
        if (request.method, request.url.path) == ("POST", "/v1/uploads"):
            form = "npz" if b"images.npy" in body else "zip"
            file = self._folder / f"upload-{len(self.uploads)}.{form}"
            file.write_bytes(body)
            sent = open_dataset(file)
            if form == "zip":
                comments = [entry.comment for entry in ZipFile(io.BytesIO(body)).infolist()]
                sent = replace(sent, ids=[text[len(ID_COMMENT) :].decode() for text in comments])
            self.uploads.append(sent)

    def assert_learnt_nothing(self):
        assert not [body for body in self.bodies if b"patient" in body or b"melanoma" in body]
        dark = np.array([to_pixels(raw).mean() < 128 for sent in self.uploads for raw in sent])
        ids = np.array([int(name) for sent in self.uploads for name in sent.ids])
        # By chance half of all neighbours differ, and in the order of classes almost none do.
        assert np.mean(dark[1:] != dark[:-1]) > 0.15
        assert ids[dark].max() > ids[~dark].min() and ids[~dark].max() > ids[dark].min()

    @property
    def queries(self):
        return self.client.account().quotas.queries.used


@pytest.fixture(scope="module")
def small_service(tiny, tmp_path_factory):
    stack = Stack(tmp_path_factory.mktemp("home"), max_inputs=60, max_upload_bytes=40_000)
    stack.add_encoder("tiny", tiny)
    yield (service := SteppedService(stack))
    service.close()


@pytest.fixture
def provider(small_service, tmp_path):
    return Provider(small_service, tmp_path.name, tmp_path)


@pytest.fixture
def folder(tmp_path):
    write_folder(tmp_path / "skin", dict(zip(NAMES, FILES["images"], strict=True)))
    return tmp_path / "skin"


@pytest.mark.parametrize("options", [{"head": "linear"}, {"certifier": "noise", "sigma": 0.1}])
def test_certify_tells_nothing_and_its_rows_are_the_users(provider, folder, tmp_path, options):
    summary = reaas.certify(folder, folder, tmp_path / "out", client=provider.client, **options)
    provider.assert_learnt_nothing()
    rows = (tmp_path / "out" / "results.csv").read_text().splitlines()[1:]
    assert summary["accuracy"] == 1 and [row.split(",")[0] for row in rows] == NAMES


@pytest.mark.parametrize("side", [8, 40])
def test_data_of_one_upload_or_many_is_mixed_and_keeps_its_arguments(provider, side):
    images = IMAGES.repeat(side // 8, axis=1).repeat(side // 8, axis=2)
    dataset, client = replace(open_dataset(images), ids=NAMES), provider.client
    radii = [None, *np.linspace(0.1, 1, 59)]
    with client.session() as session:
        features = session.run("", "features", dataset, client.encoder())
        session._delete_uploads()  # as when storage runs out, so that each part is packed again
        answers = session.run("", "f2iperturb", dataset, client.encoder(), radii)
    provider.assert_learnt_nothing()
    assert (len(provider.uploads) > 2) == (side == 40) and features.ids == NAMES
    np.testing.assert_allclose(features.features, client.features(images), atol=1e-5)
    np.testing.assert_allclose(answers.column("radius"), client.f2iperturb(images, radii), 1e-3)


def test_blocks_are_mixed_whole_and_the_same_on_resuming(provider, tmp_path):
    session = provider.client.session(tmp_path / "run")
    session.journal.save()
    blocks = session.blocks(1000, 300)
    assert [*map(len, blocks)] == [300, 300, 300, 100]
    assert sorted(position for block in blocks for position in block) == [*range(1000)]
    assert all(block == sorted(block) and block[0] < 500 < block[-1] for block in blocks)
    assert provider.client.session(tmp_path / "run").blocks(1000, 300) == blocks
    assert provider.client.session().blocks(1000, 300) != blocks


def test_verify_tells_nothing_names_its_negatives_and_repeats_with_its_seed(provider):
    fields = {"negatives": 2, "verifier": "lipschitz"}
    found, again = (provider.client.verify(FILES, **fields) for _ in range(2))
    provider.assert_learnt_nothing()
    assert found.values == again.values
    rows = found.values[:10]
    own = [[IMAGES[NAMES.index(name)] for name in row["negative_ids"]] for row in rows]
    named = provider.client.submit_verify(
        IMAGES[:10], negatives=own, verifier="lipschitz"
    ).results()
    np.testing.assert_allclose(found.column("radius")[:10], named.column("radius"), rtol=1e-3)


def test_verify_hides_the_names_of_an_images_own_negatives(provider):
    data = {"images": FILES["images"][:8], "ids": NAMES[:8]}
    own = [{"images": [FILES["images"][n], IMAGES[59]], "ids": [NAMES[n], "x"]} for n in range(8)]
    found = provider.client.verify(data, negatives=own, verifier="lipschitz")
    assert not [body for body in provider.bodies if b"patient" in body]
    for name, row in zip(NAMES, found.values, strict=False):
        assert row["negative_ids"] == [name, "x"] and f"negative {name} point" in row["note"]


def test_features_keeps_the_ids_that_its_user_chose(provider, tmp_path):
    provider.client.features(FILES, resume=tmp_path / "run")
    assert provider.uploads[0].ids == NAMES


@pytest.mark.parametrize("version", [1, 2])
def test_an_interrupted_run_pays_once_and_hides_what_it_has_not_yet_sent(
    provider, tmp_path, version
):
    client, journal = provider.client, Journal(tmp_path / "run.resume")
    journal.version = version
    first = Session(client.transport, client.progress, journal, anonymous=version > 1)
    before = first.run("", "features", open_dataset(FILES), client.encoder())
    assert json.loads((journal.folder / "journal.json").read_text())["version"] == version
    provider.bodies.clear()
    provider.uploads.clear()
    with client.session(tmp_path / "run") as session:
        after = session.run("", "features", open_dataset(FILES), client.encoder())
        assert np.array_equal(before.features, after.features) and provider.queries == 60
        session.run("", "features", open_dataset(FILES).select(range(1, 60)), client.encoder())
    provider.assert_learnt_nothing()


def test_the_baseline_sends_no_order_either(provider, folder, tmp_path):
    options = CertifyOptions.of(samples=10, sigma=0.01, training_noise=False, limit=1)
    request = open_request(provider.client, folder, folder, options, [Seaas])
    assert run(provider.client, request, tmp_path / "out")["accuracy"] == 1
    del provider.uploads[1:]  # the others are copies of the one test image
    provider.assert_learnt_nothing()
