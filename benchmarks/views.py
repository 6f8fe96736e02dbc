"""An image's 16 views on `photo-layers`, in float32 passes of the plain model at 224 pixels."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from models.files import load_encoder
from models.precision import has_bfloat16
from models.ready import READY_MADE
from models.runners import ChunkRequest, run_chunk

IMAGES, SIDE = 4, 0.355  # 4 x 4 masks of this side cover a sticker of 0.14
STARTS = np.linspace(0, 1 - SIDE, 4).tolist()
VIEWS = [[[left, top, left + SIDE, top + SIDE]] for top in STARTS for left in STARTS]


def least_seconds(work: Callable[[], object]) -> float:
    """Of four runs, in processor time. The first also builds the network."""
    seconds = []
    for _ in range(4):
        started = time.process_time()
        work()
        seconds.append(time.process_time() - started)
    return min(seconds)


def main() -> None:
    torch.set_num_threads(1)
    layered = load_encoder(READY_MADE["photo-layers"].prepare().content)
    plain = load_encoder(READY_MADE["photo-224"].prepare().content)
    random = np.random.default_rng(0)
    small = random.integers(256, size=(IMAGES, 224, 224, 3), dtype=np.uint8)
    large = random.integers(256, size=(1, 3000, 4000, 3), dtype=np.uint8)
    a_pass = least_seconds(partial(plain.features, small)) / IMAGES
    print(f"One pass: {a_pass:.3f} s. bfloat16 instructions: {has_bfloat16(plain.device)}")
    for pixels in small, large:
        request = ChunkRequest(pixels, range(len(pixels)), {"views": VIEWS})
        seconds = least_seconds(partial(run_chunk, "views", layered, request)) / len(pixels)
        print(f"16 views of {pixels.shape[2]} x {pixels.shape[1]}: {seconds / a_pass:.1f} passes")


if __name__ == "__main__":
    main()
