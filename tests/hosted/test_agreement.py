"""A hosted head answers as it does at home, and bills the same queries."""

import numpy as np
import pytest
import torch

from reaas.bounds import MaxMin
from reaas.certification.methods import method_of
from reaas.certification.methods.edits.votes import word_offsets
from reaas.certification.options import CertifyOptions
from reaas.certification.purchases import Purchases
from reaas.data import open_dataset
from tests.hosted.conftest import embedded_only
from tests.hosted.heads import file_of, host, random_head, sdk_of, served
from tests.support.tiny import random_images
from tests.text.encoders import OTHER_WORDS, SYNONYMS

pytestmark = embedded_only
COUNT = 1000
OFFSETS = word_offsets(["good", "bad", "film"], 6 * torch.eye(3))
HEADS = {
    "margin": ("tiny", "margin", {"hidden": [8], "between": MaxMin}),
    "crown": ("tiny", "crown", {"hidden": [8]}),
    "synonyms": ("words", "margin", {"seed": 1}),
    "edits": ("words", "edits", {"settings": {"tokeniser": 2}, "tensors": OFFSETS}),
    "edits 3": ("words", "edits", {"settings": {"tokeniser": 3}, "tensors": OFFSETS}),
}


def random_texts(count):
    random, words = (
        np.random.default_rng(0),
        [*SYNONYMS, *OTHER_WORDS, "unheard", "BAD,", "a.good,film"],
    )
    return [" ".join(random.choice(words, random.integers(1, 25))) for _ in range(count)]


@pytest.mark.parametrize(("encoder", "certifier", "options"), HEADS.values(), ids=HEADS)
def test_hosted_and_local_answers_agree(make_service, words, encoder, certifier, options):
    service = make_service(chunk_seconds=0.05)
    service.stack.add_encoder("words", words)
    row, client = served(service, encoder), sdk_of(service, "alice")
    head = random_head(row.facts.dimension, certifier, **options)
    host(service.http("alice"), "mine", file_of(head, row.digest))
    # Brightness from black to white, so that every class is met.
    images = (random_images(COUNT) * np.linspace(0, 1, COUNT)[:, None, None, None]).astype("u1")
    data = open_dataset(images if encoder == "tiny" else random_texts(COUNT))
    method = "lipschitz" if encoder == "tiny" else None

    hosted = client.predict("mine", data, method=method)
    described = client.encoder(encoder, data.modality)
    with client.session() as session:
        at_home = method_of(certifier)(
            described, CertifyOptions.of(method=method), certifier, head.settings
        )
        purchases = Purchases(session, described)
        at_home.adopt(head)
        local = at_home.certify(purchases, at_home.adopt(head), data)

    assert hosted.labels == local.predictions and len(set(hosted.labels) - {None}) > 1
    # A search's float32 steps may differ with the batch, and it stops within 2% of the edge.
    np.testing.assert_allclose(hosted.radii, local.radii, 0.02 if certifier == "crown" else 1e-6)
    assert (local.radii > 0).sum() > 100
    assert hosted.queries == purchases.spent.total()
    assert service.rows("SELECT count(*) FROM usage WHERE kind = 'predictions'")[0][0] > 1
