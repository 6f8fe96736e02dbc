"""All the certificates that are asked of one random network, and of one on which they are tight."""

import numpy as np
import torch

from benchmarks.soundness import certificates
from benchmarks.soundness.attacks import served
from benchmarks.soundness.extremes import ExtremeMaker
from models.encoder import EncoderError, installed_optional_methods
from models.image.encoder import ImageEncoder
from models.image.examination import examine_graph
from reaas.bounds import Flatten, Graph, Linear, ReLU

# How many images of one network each is asked about: fewer where an answer is slow.
METHODS = {"lipschitz": 130, "crown": 100, "local": 3, "best": 1, "auto_lirpa": 3}
VERIFIERS = {"lipschitz": 3, "crown": 2, "alpha-crown": 1, "beta-crown": 1}
CERTIFIERS = {"margin": 50, "crown": 50}
NEGATIVES = 5
INFLATION = 1.1


def methods():
    return [
        method
        for method in METHODS
        if method != "auto_lirpa" or method in installed_optional_methods()
    ]


class Trial:
    """`encoder` is None where registration refuses the network."""

    def __init__(self, seed, oddity):
        self.seed, self.oddity, maker = seed, oddity, ExtremeMaker(seed, oddity)
        try:
            self.encoder, facts = examine_graph(maker.encoder())
        except EncoderError:
            self.encoder = None
            return
        self.offered, self.rng = facts.methods, maker.rng
        channels, height, width = maker.input_shape
        own = (height, width, channels)
        shape = maker.pick(own, own, own, (2, 5, 1), (6, 4, 3))
        self.pixels = self.rng.uniform(-0.1, 1.1, (max(METHODS.values()), *shape)).clip(0, 1)

    def f2iperturb(self, method):
        """Feature radii are about what changes of 1e-6 to 1 do to the features."""
        if not self.encoder or method not in self.offered:
            return certificates.Tally()
        pixels = self.pixels[: METHODS[method]]
        sizes = 10 ** self.rng.uniform(-6, 0, (len(pixels), 1, 1, 1))
        changed = pixels + sizes * self.rng.standard_normal(pixels.shape)
        moves = (served(self.encoder, changed) - served(self.encoder, pixels)).norm(dim=1).numpy()
        radii = np.where(np.isfinite(moves) & (moves > 0), moves, sizes.flatten())
        return certificates.f2iperturb(self.encoder, method, pixels, radii)

    def verifications(self, verifier):
        """Radii, and then one image's verdicts."""
        if not self.encoder:
            return certificates.Tally()
        pixels = self.pixels[: NEGATIVES + 1]
        classifier = certificates.classifier_between(self.encoder, pixels, self.rng)
        return sum(
            (
                certificates.verifications(self.encoder, verifier, pixels, count, classifier, size)
                for count, size in (
                    (VERIFIERS[verifier], None),
                    (1, 10 ** self.rng.uniform(-3, -0.5)),
                )
            ),
            certificates.Tally(),
        )

    def head(self, certifier):
        maker = ExtremeMaker(self.seed, self.oddity, (4,))
        graph = maker.head(maker.pick(0, 1, 1, 2))
        features = maker.tensor(CERTIFIERS[certifier], 4).float().numpy()
        return certificates.head(graph, certifier, features)

    def all(self):
        found = {("F2IPerturb", method): self.f2iperturb(method) for method in methods()}
        found |= {("RVCL", verifier): self.verifications(verifier) for verifier in VERIFIERS}
        return found | {("Head", certifier): self.head(certifier) for certifier in CERTIFIERS}


def tight(inflation):
    """One feature that weighs every pixel alike, so that every bound is exact or nearly."""
    rng = np.random.default_rng(0)
    signs = torch.from_numpy(rng.choice([-1.0, 1.0], (1, 9)))
    layers = [Flatten(), Linear(signs, torch.tensor([9.0]).double()), ReLU()]
    encoder, _ = examine_graph(ImageEncoder(Graph.chain((1, 3, 3), layers)))
    pixels, radii = rng.uniform(0.4, 0.6, (4, 3, 3, 1)), rng.uniform(0.3, 1, 4)
    # Features of one value all point the same way, so only the classifier's claims can hold.
    classifier = certificates.classifier_between(encoder, pixels, rng)
    linear = Graph.chain((4,), [Linear(torch.from_numpy(rng.standard_normal((2, 4))))])
    features = rng.standard_normal((4, 4))
    found = {
        ("F2IPerturb", method): certificates.f2iperturb(encoder, method, pixels, radii, inflation)
        for method in methods()
    }
    for verifier in VERIFIERS:
        found["RVCL", verifier] = certificates.verifications(
            encoder, verifier, pixels, len(pixels), classifier, inflation=inflation
        )
    return found | {
        ("Head", certifier): certificates.head(linear, certifier, features, inflation)
        for certifier in CERTIFIERS
    }
