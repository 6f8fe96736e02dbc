"""Certificates, asked for as a worker or a client does, and what an attack makes of them."""

from dataclasses import astuple, dataclass

import numpy as np
import torch

from benchmarks.soundness.attacks import changes_class, fails_claim, moves_features, served
from models.runners import ChunkRequest, run_chunk
from reaas.certification.methods.bounds.head import FeatureHead

# What `alpha-crown` and `beta-crown` may spend on an image.
SECONDS = 0.2


@dataclass(frozen=True)
class Tally:
    """A radius of 0 cannot be broken, so it is not attacked."""

    attacked: int = 0
    broken: int = 0
    zero: int = 0

    def __add__(self, other):
        return Tally(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @classmethod
    def of(cls, radii, attack):
        """`attack` takes the positions of the radii that are not 0."""
        chosen = np.flatnonzero(radii)
        broken = int(attack(chosen).sum()) if len(chosen) else 0
        return cls(len(chosen), broken, len(radii) - len(chosen))


def f2iperturb(encoder, method, pixels, feature_radii, inflation=1.0):
    request = ChunkRequest(pixels, range(len(pixels)), {"method": method}, feature_radii.tolist())
    found = run_chunk("f2iperturb", encoder, request).values
    radii = inflation * np.array([values["radius"] for values in found])
    return Tally.of(radii, lambda i: moves_features(encoder, pixels[i], radii[i], feature_radii[i]))


def head(graph, certifier, features, inflation=1.0):
    classes = list(map(str, range(graph.sizes[-1])))
    radii = (
        inflation * FeatureHead("mlp", certifier, classes, graph).certify(features).feature_radii
    )
    return Tally.of(radii, lambda i: changes_class(graph, features[i], radii[i]))


def verifications(encoder, verifier, pixels, count, classifier, epsilon=None, inflation=1.0):
    """The first `count` images, each against all the others and under a classifier of two classes.

    With `epsilon`, a verdict of `certified` is a certificate of that radius, and one of `broken`
    counts as broken unless its counterexample does fail.
    """
    features, (weights, biases) = served(encoder, pixels), classifier
    labels = (features @ weights.T + biases).argmax(dim=1).tolist()
    options = {
        "verifier": verifier,
        "epsilon": epsilon,
        "negatives": len(pixels) - 1,
        "classifier": {"weights": weights.tolist(), "biases": biases.tolist()},
        "count": len(pixels),
        "seconds": SECONDS,
        "seed": 0,
        "attack": False,
        "counterexamples": True,
    }
    request = ChunkRequest(
        list(pixels[:count]),
        range(count),
        options,
        [{"label": label} for label in labels[:count]],
        fetch=lambda wanted: [(str(index), pixels[index]) for index in wanted],
    )
    directions = (features / features.norm(dim=1, keepdim=True)).nan_to_num(0)
    claims, unfounded = [], 0
    for image, values in enumerate(run_chunk("verifications", encoder, request).values):
        if not values:  # its features overflow
            continue
        own, other = labels[image], 1 - labels[image]
        forms = [
            (directions[image] - directions[int(negative)], 0.0)
            for negative in values["negative_ids"]
        ]
        # No pair holds where either has no direction.
        forms = [
            (row * (features[image].any() and features[int(negative)].any()), offset)
            for (row, offset), negative in zip(forms, values["negative_ids"], strict=True)
        ]
        forms.append((weights[own] - weights[other], float(biases[own] - biases[other])))
        for (row, offset), (radius, point) in zip(forms, _answers(values, epsilon), strict=True):
            claims.append((pixels[image], inflation * radius, row.numpy(), offset))
            if point:
                x = np.array([point["pixels"]])
                inside = np.abs(x - pixels[image]).max() <= epsilon and 0 <= x.min() <= x.max() <= 1
                terms = served(encoder, x)[0] * row
                # A tie fails a claim, and float64 cannot tell a tie from a margin this small.
                tie = 1e-14 * (terms.abs().sum() + abs(offset))
                unfounded += not (inside and terms.sum() + offset <= tie)
    if not claims:
        return Tally()
    columns = [np.array(column) for column in zip(*claims, strict=True)]
    tally = Tally.of(columns[1], lambda i: fails_claim(encoder, *(column[i] for column in columns)))
    return tally + Tally(broken=unfounded)


def classifier_between(encoder, pixels, rng):
    """Two classes whose boundary runs through the middle of these images' features."""
    features = served(encoder, pixels).nan_to_num(0, 0, 0)
    weights = torch.from_numpy(rng.standard_normal((2, encoder.dimension)))
    weights /= max(1, float(features.abs().max()))
    return weights, -weights @ features.mean(dim=0)


def _answers(values, epsilon):
    """Each claim's radius and counterexample, the classifier's last."""
    if epsilon is None:
        return [(radius, None) for radius in (*values["radii"], values["classifier_radius"])]
    verdicts = (*values["verdicts"], values["classifier_verdict"])
    points = (*values["counterexamples"], values["classifier_counterexample"])
    return [
        (epsilon * (verdict == "certified"), x) for verdict, x in zip(verdicts, points, strict=True)
    ]
