"""Which methods an encoder is small enough for, and their seconds an input on one core.

These count operations, so that every machine offers the same methods. The rates were measured on
an AMD Zen 3.
"""

import math

import torch

from models.image.encoder import ImageEncoder
from models.image.f2iperturb.attack import RESTARTS, STEPS
from models.image.f2iperturb.lirpa import lirpa_supports, uses_patches
from models.image.f2iperturb.small_gain import proof_steps
from models.image.f2iperturb.tuning import RANK
from models.image.limits import can_be_lowered
from reaas.bounds import Graph
from reaas.bounds.backward import RowCost, row_cost

MAX_SECONDS = 60
_OPERATIONS_A_SECOND = 1e10
# A pass over a value costs as much as this many multiply-adds; calling a layer, this many seconds.
_PASS, _CALL = 10, 3e-5
# Float64 values that a search may hold at once, the tuner's vectors included.
_MAX_VALUES = 10**8
# auto_LiRPA holds all the rows of a layer at once, several times over.
_MAX_LIRPA_VALUES = 10**8


def forward_seconds(graph: Graph) -> float:
    return (graph.multiply_adds + _PASS * sum(graph.sizes)) / _OPERATIONS_A_SECOND + 5e-6


def method_seconds(encoder: ImageEncoder) -> dict[str, float]:
    seconds = {"lipschitz": 1e-5}
    if (bound := bound_seconds(encoder)) is not None:
        searches = {"local": bound + small_gain_seconds(encoder) / 2, "crown": 2 * bound}
        seconds |= {name: cost for name, cost in searches.items() if cost <= MAX_SECONDS}
    # After `local`, a trial or two mostly rules `crown` out.
    crown_share = 0.2 if "local" in seconds else 1
    seconds["best"] = seconds.get("local", 1e-5) + crown_share * seconds.get("crown", 0)
    if "crown" in seconds and _suits_lirpa(encoder):
        seconds["auto_lirpa"] = 30 * seconds["crown"] + 1
    return seconds


def attack_seconds(encoder: ImageEncoder) -> float:
    return 1.5 * RESTARTS * STEPS * forward_seconds(encoder.graph)


def bound_seconds(encoder: ImageEncoder) -> float | None:
    """One CROWN bound. None for a network so large that counting would itself be slow."""
    if (graph := _lowered_if_small(encoder)) is None:
        return None
    operations = sum(rows * cost.operations for rows, cost in _bounded_rows(encoder))
    return operations / _OPERATIONS_A_SECOND + _CALL * len(graph.nodes) ** 2


def small_gain_seconds(encoder: ImageEncoder) -> float:
    """Tuning and proving one small-gain test; infinite if it would not fit in memory."""
    if (graph := _lowered_if_small(encoder)) is None:
        return math.inf
    relus = encoder.lowered(torch.float64).origins
    size = graph.sizes[0] + sum(graph.sizes[value] for value in relus)
    if RANK * (4 * size + sum(graph.sizes) / 2) > _MAX_VALUES:
        return math.inf
    return proof_steps(size) * (20 * forward_seconds(graph) + 6 * _CALL * len(graph.nodes))


def _lowered_if_small(encoder: ImageEncoder) -> Graph | None:
    graph = encoder.graph
    large = len(graph.nodes) > 500 or graph.multiply_adds > 2e8 or max(graph.input_shape) > 1024
    if large or not can_be_lowered(graph):
        return None
    lowered = encoder.lowered(torch.float64).graph
    return lowered if len(lowered.nodes) <= 500 and 10 * sum(lowered.sizes) <= _MAX_VALUES else None


def _bounded_rows(encoder: ImageEncoder) -> list[tuple[int, RowCost]]:
    """For the input of each ReLU, and for the output: its neurons, and the cost of one's row."""
    lowered, like = (
        encoder.lowered(torch.float64),
        torch.empty(0, dtype=torch.float64, device=encoder.device),
    )
    graph = lowered.graph
    values = [*(graph.nodes[relu - 1].inputs[0] for relu in lowered.origins), graph.output]
    return [(graph.sizes[value], row_cost(graph, value, like)) for value in values]


def _suits_lirpa(encoder: ImageEncoder) -> bool:
    graph = encoder.graph
    if not lirpa_supports(graph):
        return False
    dense = 0 if uses_patches(graph) else max(graph.sizes)
    held = max(rows * max(cost.widest, dense) for rows, cost in _bounded_rows(encoder))
    return held <= _MAX_LIRPA_VALUES
