"""The authors' table of instance accuracy, ours beside theirs, and auto_LiRPA on the same pairs.

    python -m benchmarks.rvcl.table           # 10 images a row
    python -m benchmarks.rvcl.table --full    # 100, as the authors take

Each image has one adversarial negative. Times are CPU time on one thread. `beta-crown` has 30 s
for a pair, its CROWN bound and its attack included.
"""

import argparse
import sys
from collections import Counter
from functools import cache, partial

from benchmarks.rvcl.common import UNLIMITED, balanced_images, clock
from benchmarks.rvcl.references import CIFAR_DEVIATION, Oracle, authors_encoder
from models.image.rvcl.claims import Claims
from models.image.rvcl.runner import adversarial_negatives
from models.image.rvcl.verifiers import VERIFIERS, Trial, verdicts
from reaas.schemas.verifications import AUTHORS_NEGATIVE_EPSILON

SECONDS, BLOCK = 30, 20
# By (encoder, epsilon x 255 in normalised units): the authors' PGD, beta-CROWN and CROWN.
AUTHORS = {
    ("base-adv4", 4): (100, 99, 95),
    ("deep-adv4", 4): (100, 96, 84),
    ("cnn-a-adv4", 4): (99, 91, 81),
    ("cnn-b-adv4", 4): (100, 68, 52),
    ("cnn-b-adv2", 4): (100, 55, 34),
    ("cnn-b-adv0", 4): (91, 26, 11),
    ("cnn-b-adv2", 2): (100, 100, 100),
    ("cnn-b-adv0", 2): (100, 97, 96),
    ("cnn-b-adv8", 8): (1, 0, 0),
}
LEAST_DECIDED = {"base-adv4": 0.8, "deep-adv4": 0.75, "cnn-a-adv4": 0.6, "cnn-b-adv4": 0.25}


@cache
def pairs_of(name: str, count: int) -> list[Claims]:
    encoder, images = authors_encoder(f"cifar10-{name}"), balanced_images("cifar10", count)[0]
    pairs = []
    for start in range(0, count, BLOCK):
        block = images[start : start + BLOCK]
        seeds = range(start, start + len(block))
        moved = adversarial_negatives(encoder, block, AUTHORS_NEGATIVE_EPSILON, seeds, UNLIMITED)
        features = encoder.exact_features(moved)
        pairs += map(partial(Claims.of_pairs, encoder), block, features.split(1))
    return pairs


def measure(name: str, epsilon: float, count: int) -> tuple[Counter, list[float]]:
    """Counts of outcomes, and the seconds of each pair that CROWN and PGD left open."""
    oracle, counts, seconds = Oracle(authors_encoder(f"cifar10-{name}")), Counter(), []
    for pair in pairs_of(name, count):
        trial = Trial(pair, epsilon, UNLIMITED)
        first = verdicts(trial, VERIFIERS["crown"])[0].name
        counts[first] += 1
        counts["agreed"] += (first == "certified") == bool(oracle.margins(pair, epsilon) > 0)
        if first == "unknown":
            counts["alpha"] += (
                verdicts(trial, VERIFIERS["alpha-crown"], None)[0].name == "certified"
            )
            started = clock()
            last = verdicts(
                Trial(pair, epsilon, UNLIMITED.within(SECONDS)), VERIFIERS["beta-crown"]
            )
            seconds.append(clock() - started)
            counts["beta", last[0].name if seconds[-1] <= SECONDS else "unknown"] += 1
    return counts, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--images", type=int, help="another number of images a row")
    parser.add_argument("--rows", type=int, nargs="+", default=range(len(AUTHORS)), help="from 0")
    arguments = parser.parse_args()
    count, failures = arguments.images or (100 if arguments.full else 10), []
    print(f"Per cent of {count} images, ours (theirs)\n")
    print("| Epsilon | Encoder | PGD | beta-crown | alpha-crown | crown | As auto_LiRPA", end="")
    print(" | Open pairs decided | Mean s | Most s |\n" + "| --- " * 10 + "|")
    for (name, steps), theirs in (list(AUTHORS.items())[row] for row in arguments.rows):
        counts, seconds = measure(name, CIFAR_DEVIATION * steps / 255, count)
        crown, opened = counts["certified"], counts["unknown"]
        decided = opened - counts["beta", "unknown"]
        ours = count - counts["broken"], crown + counts["beta", "certified"], crown
        cells = [f"{100 * we / count:.0f} ({they})" for we, they in zip(ours, theirs, strict=True)]
        cells.insert(2, f"{100 * (crown + counts['alpha']) / count:.0f}")
        cells += [f"{counts['agreed']} of {count}", f"{decided} of {opened}"]
        cells += [f"{sum(seconds) / max(opened, 1):.1f}", f"{max(seconds, default=0):.1f}"]
        print(f"| {steps}/255 | `{name}` |", " | ".join(cells), "|", flush=True)
        if counts["agreed"] < count:
            failures.append(f"{name}: crown and auto_LiRPA disagree")
        if decided < LEAST_DECIDED.get(name, 0) * opened:
            failures.append(f"{name}: beta-crown decided too few")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
