"""`beta-crown` against VNN-COMP 2021's verdicts, scipy's mixed-integer optimum, and the attack.

    python -m benchmarks.rvcl.soundness [--seconds 60] [--networks 10]

A `sat` property is also tried with the attack off, so that the bounds alone must refuse it.
"""

import argparse
import csv
import sys

from benchmarks.rvcl.common import UNLIMITED, clock
from benchmarks.rvcl.networks import attack_radii, exact_margin, random_pairs, shifted, tiny_encoder
from benchmarks.rvcl.references import read_property
from benchmarks.rvcl.table import LEAST_DECIDED, pairs_of
from benchmarks.support.shared import SHARED
from models.image.rvcl.verifiers import VERIFIERS, Trial, verdicts

GAP = 1e-4
EDGE_PAIRS, NEAR = 8, 0.93


def outcome(claims, epsilon, verifier, seconds, seed):
    found = verdicts(Trial(claims, epsilon, UNLIMITED.within(seconds)), VERIFIERS[verifier], seed)
    names = {verdict.name for verdict in found}
    return next(name for name in ("broken", "unknown", "certified") if name in names)


def properties(seconds: float) -> int:
    wrong = 0
    print(
        "| Property | Truth | crown | beta-crown | s | Without the attack |\n" + "| --- " * 6 + "|"
    )
    with (SHARED / "encoders" / "properties" / "expected.csv").open() as file:
        for network, name, truth in list(csv.reader(file))[1:]:
            claims = read_property(network, name)
            found = [outcome(claims, 0.5, "crown", seconds, 0)]
            started = clock()
            found += [outcome(claims, 0.5, "beta-crown", seconds, 0), f"{clock() - started:.1f}"]
            found += [outcome(claims, 0.5, "beta-crown", 5, None) if truth == "sat" else ""]
            wrong += ("certified" if truth == "sat" else "broken") in found
            print(
                "|", " | ".join([name.removesuffix(".vnnlib.gz"), truth, *found]), "|", flush=True
            )
    return wrong


def mixed_integer(networks: int, seconds: float) -> int:
    """The claim is shifted so that its exact least margin is GAP, and then -GAP."""
    agreed = 0
    for seed in range(networks):
        kind, epsilon = (("dense", 0.3), ("convolutional", 0.1))[seed % 2]
        pair = random_pairs(tiny_encoder(kind, seed), seed)
        least = exact_margin(pair, epsilon)
        for gap, truth in ((GAP, "certified"), (-GAP, "broken")):
            agreed += (
                outcome(shifted(pair, gap - least), epsilon, "beta-crown", seconds, None) == truth
            )
    print(f"\n{agreed} of {2 * networks} verdicts agree with the optimum, {GAP} to either side")
    return 2 * networks - agreed


def attacked_edges() -> int:
    """With the attack off: how often a pair is certified where it broke, and just below."""
    wrong = 0
    print(
        f"\n| Encoder | Certified at the attacked radius | At {NEAR:.0%} of it |\n"
        + "| --- " * 3
        + "|"
    )
    for name in LEAST_DECIDED:
        pairs = [(pair, attack_radii(pair, UNLIMITED)[0]) for pair in pairs_of(name, EDGE_PAIRS)]
        at, below = (
            [outcome(pair, share * radius, "beta-crown", 4, None) for pair, radius in pairs]
            for share in (1, NEAR)
        )
        wrong += at.count("certified")
        cells = (f"{found.count('certified')} of {EDGE_PAIRS}" for found in (at, below))
        print(f"| `{name}` |", " | ".join(cells), "|", flush=True)
    return wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--networks", type=int, default=10)
    arguments = parser.parse_args()
    wrong = properties(arguments.seconds) + mixed_integer(arguments.networks, arguments.seconds)
    wrong += attacked_edges()
    sys.exit(f"{wrong} verdicts are wrong or missing" if wrong else None)


if __name__ == "__main__":
    main()
