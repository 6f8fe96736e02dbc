"""Buying draws in rounds, each for the images whose radius is still open."""

from collections.abc import Callable, Sequence

import numpy as np

from reaas.certification.methods.noise.ballot import FIRST_ROUND, Ballot
from reaas.certification.purchases import Purchases
from reaas.data import Dataset
from reaas.sdk.results import Results

_MOST_IN_A_ROUND = 64  # draws of one image
_SECONDS_IN_A_ROUND = 30  # of the service's compute, for one image
_VALUES_IN_A_ROUND = 2**25  # what the client holds of a round's features


def buy_draws(
    purchases: Purchases,
    label: str,
    images: Dataset,
    sigma: float,
    counts: Sequence[int],
    purpose: str,
    for_training: bool = False,
) -> Results:
    """Jobs of different `purpose` never share a draw. After an interruption they answer again."""
    request = (label, "samples", images, [count or None for count in counts])
    metadata = {"for": purpose}
    return purchases.buy(*request, for_training=for_training, sigma=sigma, metadata=metadata)


def poll(
    purchases: Purchases,
    images: Dataset,
    sigma: float,
    vote: Callable[[np.ndarray], np.ndarray],
    new_ballot: Callable[[float], Ballot],
    max_draws: int,
) -> tuple[list[Ballot | None], Results]:
    """Each image's ballot; None if it failed or is unwanted. `new_ballot` takes sigma x scale."""
    ballots: list[Ballot | None] = [None] * len(images)
    answers = Results.blank(images.ids)
    seconds = purchases.encoder.seconds_per_input.get("samples", 0.0)
    most = max(1, min(_MOST_IN_A_ROUND, int(_SECONDS_IN_A_ROUND / max(seconds, 1e-9))))
    size = max(1, _VALUES_IN_A_ROUND // (most * purchases.encoder.dimension))
    for order, block in enumerate(purchases.service.blocks(len(images), size)):
        part, first = images.select(block), min(FIRST_ROUND, max_draws)
        wanted = [0 if position in purchases.unwanted else first for position in block]
        number = 0
        while any(wanted):
            number, counts = number + 1, [min(count, most) for count in wanted]
            label = f"Round {number}, {sum(counts):,} draws"
            drawn = buy_draws(
                purchases, label, part, sigma, counts, f"round {number} from input {order * size}"
            )
            answers.queries += drawn.queries
            for place in np.flatnonzero(counts).tolist():
                position, wanted[place] = block[place], 0
                if (rows := drawn.samples[place] if drawn.samples else None) is None:
                    ballots[position], answers.errors[position] = None, drawn.errors[place]
                    continue
                values = answers.values[position] = drawn.values[place]
                ballot = ballots[position] or new_ballot(sigma * values["scale"])
                ballot.add(vote(rows))
                ballots[position], wanted[place] = ballot, ballot.wanted()
    answers.require_an_answer()
    return ballots, answers
