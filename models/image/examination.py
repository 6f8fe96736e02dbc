"""What registration finds out about an image encoder: its constants, methods and costs."""

import math
from dataclasses import replace

import numpy as np

from kinds.facts import EncoderFacts
from models.encoder import EncoderError
from models.image.draws import rescaled
from models.image.encoder import ImageEncoder, Proof
from models.image.f2iperturb import Queries, attack_radii, costs, f2iperturb
from models.image.f2iperturb.lipschitz import global_constant
from models.image.f2iperturb.small_gain import FAILURE_PROBABILITY
from models.image.limits import check_graph
from reaas.errors import USELESS_RADII

# Try for a tighter constant only within these seconds, and where an attack leaves this room.
_TIGHTENING_SECONDS, _ROOM = 4, 0.8
# A constant that is certain is worth more than a slightly smaller one that is not.
_WORTHWHILE = 0.95
# Where an attack reaches this share of the constant, no search could add half to the radius.
_NEAR = 2 / 3
# One level of one pixel, the least change that an 8-bit image can have.
_USEFUL_RADIUS = 1 / 255


def examine_graph(encoder: ImageEncoder) -> tuple[ImageEncoder, EncoderFacts]:
    check_graph(encoder.graph)
    encoder = replace(encoder, stored_proof=_product_of_norms(encoder))
    seconds = costs.method_seconds(encoder)
    can_tighten = costs.small_gain_seconds(encoder) <= _TIGHTENING_SECONDS
    default, can_search = "lipschitz", bool(seconds.keys() & {"local", "crown"})
    if can_tighten or can_search:
        attacked = _attacked_constant(encoder)
        if can_tighten and attacked < _ROOM * encoder.proof.constant:
            encoder = _tightened(encoder)
        # Which search wins depends on the image and the radius, so `best` asks for each input.
        if can_search and attacked < _NEAR * encoder.proof.constant:
            default = "best"
    warnings = [
        f"the network is too large for {method}, which is not offered"
        for method in ("local", "crown")
        if method not in seconds
    ]
    if (radius := _generous_radius(encoder)) < _USEFUL_RADIUS:
        advice = "certify it with --certifier noise"
        warnings.append(f"{USELESS_RADII} (about {radius:.0e} at best); {advice}")
    return encoder, EncoderFacts(
        dimension=encoder.dimension,
        methods=list(seconds),
        default_method=default,
        costs=_costs(encoder, seconds),
        input_shape=encoder.graph.input_shape,
        lipschitz_constant=encoder.lipschitz_constant,
        warnings=warnings,
    )


def _product_of_norms(encoder: ImageEncoder) -> Proof:
    tensors = (tensor for node in encoder.graph.nodes for tensor in node.layer.tensors().values())
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise EncoderError("the weights include NaN or infinity")
    proof = Proof.from_norms(encoder.graph)
    if not math.isfinite(max(proof.products) / min(encoder.std)):
        raise EncoderError("the weights are too large for any constant to be proven")
    if proof.constant == 0:
        raise EncoderError("the features do not depend on the image")
    return proof


def _attacked_constant(encoder: ImageEncoder) -> float:
    """The steepest that an attack finds the graph, from two images of noise: a lower bound."""
    channels, height, width = encoder.graph.input_shape
    pixels = np.random.default_rng(0).uniform(0.25, 0.75, (2, height, width, channels))
    distances = np.array([0.002, 0.1]) * encoder.lipschitz_constant
    radii = attack_radii(Queries(encoder, pixels, distances))
    return float((distances / radii).max()) / encoder.front_of(pixels).norm


def _generous_radius(encoder: ImageEncoder) -> float:
    """What is certified if the features may move as far as those of a quite different image."""
    channels = encoder.graph.input_shape[0]
    blotches = np.random.default_rng(0).random((4, 4, 4, channels))
    pixels = rescaled(encoder, blotches)[0].permute(0, 2, 3, 1).clamp(0, 1).numpy()
    features = encoder.exact_features(pixels)
    queries = Queries(
        encoder, pixels[:1], (features - features[0]).norm(dim=1).amax(0, True).numpy()
    )
    radius = float(f2iperturb(queries, "lipschitz").radii[0])
    return radius if radius >= _USEFUL_RADIUS else float(f2iperturb(queries, "best").radii[0])


def _tightened(encoder: ImageEncoder) -> ImageEncoder:
    constant = global_constant(encoder)
    if not constant < _WORTHWHILE * encoder.proof.constant:
        return encoder
    proof = Proof(encoder.proof.products, constant, FAILURE_PROBABILITY)
    return replace(encoder, stored_proof=proof)


def _costs(encoder: ImageEncoder, seconds: dict[str, float]) -> dict[str, float]:
    forward = costs.forward_seconds(encoder.graph)
    found = {f"f2iperturb/{method}": cost for method, cost in seconds.items()}
    found["f2iperturb/attack"] = costs.attack_seconds(encoder)
    found["features"] = found["verifications/lipschitz"] = forward
    if "crown" in seconds and (bound := costs.bound_seconds(encoder)):
        for verifier in ("crown", "alpha-crown", "beta-crown"):
            found[f"verifications/{verifier}"] = bound
    return found
