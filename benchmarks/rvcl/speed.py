"""ACR_CL by `crown`, against bisecting each pair with auto_LiRPA to the same precision.

    python -m benchmarks.rvcl.speed [--images 3] [--encoders cifar10-base-adv4 ...]

CPU time on one thread, with 9 negatives an image. The library works in float32 on a model built
beforehand, and starts from the range 0 to 0.3; ours works in float64.
"""

import argparse
import sys

import numpy as np

from benchmarks.rvcl.common import balanced_images, clock, crown_radii, drawn_pairs
from benchmarks.rvcl.references import Oracle, authors_encoder
from models.image.rvcl.answers import PRECISION
from models.image.rvcl.claims import Claims

ENCODERS = [f"cifar10-{it}-adv4" for it in ("base", "deep", "cnn-a", "cnn-b")] + ["mnist-base-adv1"]
LEAST_RATIO, MOST_DIFFERENCE = 5, 1e-3


def bisected(oracle: Oracle, pair: Claims) -> float:
    low, high = 0.0, 0.3
    while high - low > PRECISION:
        middle = (low + high) / 2
        low, high = (middle, high) if oracle.margins(pair, middle) > 0 else (low, middle)
    return low


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=3)
    parser.add_argument("--encoders", nargs="+", default=ENCODERS)
    arguments, passed = parser.parse_args(), True
    print(
        "| Encoder | ACR_CL | auto_LiRPA's | Largest difference | s an image | auto_LiRPA | Ratio |"
    )
    print("| --- " * 7 + "|")
    for name in arguments.encoders:
        encoder, images = authors_encoder(name), balanced_images(name.split("-")[0], 100)[0]
        oracle = Oracle(encoder)
        claims = [drawn_pairs(encoder, images, index, 9) for index in range(arguments.images)]
        oracle.margins(claims[0].select([0]), 0.01)
        started = clock()
        ours = np.array([crown_radii(pairs) for pairs in claims])
        middle = clock()
        theirs = np.array([[bisected(oracle, it.select([k])) for k in range(9)] for it in claims])
        seconds = np.diff([started, middle, clock()]) / len(claims)
        difference, ratio = np.abs(ours / theirs - 1).max(), seconds[1] / seconds[0]
        cells = [f"{ours.mean():.6f}", f"{theirs.mean():.6f}", f"{difference:.3%}"]
        cells += [f"{seconds[0]:.2f}", f"{seconds[1]:.1f}", f"{ratio:.1f}"]
        print(f"| `{name}` |", " | ".join(cells), "|", flush=True)
        passed &= ratio >= LEAST_RATIO and abs(ours.mean() / theirs.mean() - 1) <= MOST_DIFFERENCE
    sys.exit(None if passed else "crown is too slow, or its radii differ")


if __name__ == "__main__":
    main()
