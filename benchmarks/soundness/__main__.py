"""Attack certificates on random networks, ordinary and extreme: `python -m benchmarks.soundness`.

It fails if one breaks, or if the same attacks miss a tight radius that was inflated by 10%.
"""

import argparse
import sys
import time
from collections import defaultdict
from itertools import count, cycle

import torch

from benchmarks.soundness.certificates import Tally
from benchmarks.soundness.extremes import ODDITIES
from benchmarks.soundness.trials import INFLATION, Trial, tight
from reaas.bounds.storage import LAYERS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--certificates", type=int, default=10_000, help="how many that are not 0")
    parser.add_argument("--seed", type=int, default=0, help="of the first network")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    by_prover, by_oddity, total = defaultdict(Tally), defaultdict(Tally), Tally()
    layers, networks, refused = set(), 0, 0
    for seed, oddity in zip(count(arguments.seed), cycle((None, None, None, *ODDITIES))):
        if total.attacked >= arguments.certificates and len(layers) == len(LAYERS):
            break
        trial = Trial(seed, oddity)
        networks, refused = networks + 1, refused + (trial.encoder is None)
        if trial.encoder:
            layers |= {type(node.layer) for node in trial.encoder.graph.nodes}
        for prover, tally in trial.all().items():
            by_prover[prover] += tally
            by_oddity[oddity or "ordinary"] += tally
            total += tally
            if tally.broken:
                print(f"Broken: {tally.broken} of {prover} on network {seed}, {oddity}", flush=True)
    inflated = tight(INFLATION)
    table(
        ("Part", "Prover", "Attacked", "Broken", "Radius 0", "Inflated and broken"),
        (
            (*name, *vars(tally).values(), f"{inflated[name].broken} of {inflated[name].attacked}")
            for name, tally in by_prover.items()
        ),
    )
    rows = ((name, *vars(tally).values()) for name, tally in by_oddity.items())
    table(("Network", "Attacked", "Broken", "Radius 0"), rows)
    print(
        f"{total.broken} of {total.attacked:,} broken, and {total.zero:,} more were 0. "
        f"{networks} networks, {refused} refused at registration, with {len(layers)} of "
        f"{len(LAYERS)} kinds of layer, in {time.process_time():.0f} CPU seconds."
    )
    if total.broken:
        sys.exit("a certificate is wrong")
    if not all(0 < tally.broken == tally.attacked for tally in inflated.values()):
        sys.exit("the attack missed an inflated radius")


def table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print()


if __name__ == "__main__":
    main()
