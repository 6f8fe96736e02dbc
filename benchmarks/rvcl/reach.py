"""Is the verifier or the attack the weak side at a larger epsilon?

    python -m benchmarks.rvcl.reach [--images 20] [--negatives 1] [--epsilon 6/255] [--seconds 15]

Other test images are the negatives, and epsilon is in pixels. Times are CPU time on one thread. An
image's pairs share its seconds, CROWN's bound and the attack included.
"""

import argparse
import sys
from collections import Counter
from fractions import Fraction

from benchmarks.rvcl.common import UNLIMITED, balanced_images, clock, drawn_pairs
from benchmarks.rvcl.networks import attack_radii
from benchmarks.rvcl.references import authors_encoder
from models.image.rvcl.verifiers import VERIFIERS, Trial, verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default="cifar10-deep-adv4")
    parser.add_argument("--images", type=int, default=20)
    parser.add_argument("--negatives", type=int, default=1)
    parser.add_argument("--epsilon", type=lambda it: float(Fraction(it)), default="6/255")
    parser.add_argument("--seconds", type=float, default=15)
    arguments = parser.parse_args()
    encoder, epsilon = authors_encoder(arguments.encoder), arguments.epsilon
    images = balanced_images(arguments.encoder.split("-")[0], 100)[0]
    counts, seconds, attacked = Counter(), [], []
    for index in range(arguments.images):
        pairs = drawn_pairs(encoder, images, index, arguments.negatives)
        radii = [it or 1.0 for it in attack_radii(pairs, UNLIMITED)]
        started, trial = clock(), Trial(pairs, epsilon, UNLIMITED.within(arguments.seconds))
        names = [it.name for it in verdicts(trial, VERIFIERS["beta-crown"])]
        proven = int((trial.crown_margins() > 0).sum())
        seconds += [clock() - started] * (proven < len(pairs))
        counts.update(names, crown=proven)
        attacked += radii
        if any(it == "certified" and at <= epsilon for it, at in zip(names, radii, strict=True)):
            sys.exit(f"a certificate of image {index} is wrong")
    print("| Pairs | crown | beta-crown | Broken | Mean s, where crown fell short | Most s |")
    cells = [len(attacked), counts["crown"], counts["certified"], counts["broken"]]
    cells += [f"{sum(seconds) / max(len(seconds), 1):.1f}", f"{max(seconds, default=0):.1f}"]
    print("| --- " * 6 + "|\n|", " | ".join(map(str, cells)), "|")
    print(f"\nThe attack needs {255 * min(attacked):.0f}/255 or more to break a pair.")


if __name__ == "__main__":
    main()
