"""A device against the CPU: `python -m benchmarks.gpu [ENCODER_FILE ...] [--images FILE.npz]`.

Checks that features, noisy draws, every method and the attack agree, and times them. A search is
timed alone and in a batch, whose first images the CPU answers one by one. It needs only torch,
numpy, scipy and safetensors (and onnx for an ONNX file), and exits with 1 if any part fails.
"""

import argparse
import sys
import time
import traceback
from pathlib import Path

import numpy as np
import torch

from models import load_encoder
from models.bundled import bundled_encoders
from models.image.draws import noisy_copies, rescaled
from models.image.f2iperturb import Queries, attack_radii, f2iperturb
from models.registration import prepare_encoder

# Inputs on the CPU, inputs on the device, and the relative difference allowed. A search may stop
# anywhere within its tolerance, and the attack's steps are in float32.
PARTS = {
    "features": (1024, 16384, 2e-7),
    "features of 96 x 64 grey": (256, 4096, 2e-7),
    "lipschitz": (1024, 16384, 1e-9),
    "draws": (4, 64, 2e-7),
    "crown": (1, 1, 0.025),
    "crown in a batch": (2, 32, 0.025),
    "local": (1, 1, 0.03),
    "local in a batch": (2, 32, 0.03),
    "best in a batch": (2, 32, 0.03),
    "crown on 96 x 64 grey": (1, 1, 0.025),
    "attack": (8, 256, 0.03),
}
DRAWS, SIGMA = 100, 0.25


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="Besides the default encoder")
    parser.add_argument("--images", type=Path, help="An .npz of NHWC `images`; else blocky noise")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--most", type=int, default=sys.maxsize, help="Inputs, for a quick check")
    arguments = parser.parse_args()
    noise = np.random.default_rng(0).integers(256, size=(256, 8, 8, 3), dtype=np.uint8)
    images = np.load(arguments.images)["images"] if arguments.images else enlarged(noise, 4, 4)
    name = torch.cuda.get_device_name() if arguments.device == "cuda" else arguments.device
    print(f"{name} against {torch.get_num_threads()} CPU threads, torch {torch.__version__}\n")
    print("| Encoder | Part | CPU, an input | Device, an input | Speed-up | Difference | Agree |")
    print("| --- | --- | ---: | ---: | ---: | ---: | --- |")
    agreed = []
    for path in [bundled_encoders()[0][1], *arguments.files]:
        prepared = prepare_encoder(path)
        encoders = [load_encoder(prepared.content, device) for device in ("cpu", arguments.device)]
        for part in PARTS:
            if part.split()[0] in ("features", "draws", "attack", *prepared.facts.methods):
                try:
                    agreed.append(compare(path.stem, part, encoders, images, arguments.most))
                except Exception:
                    traceback.print_exc(limit=-4)
                    agreed.append(False)
    if arguments.device == "cuda":
        print(f"\nPeak device memory: {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB")
    sys.exit(not all(agreed))


def compare(name, part, encoders, images, most):
    *counts, allowed = PARTS[part]
    counts = [min(count, most) for count in counts]
    images = enlarged(images[:256, ..., :1], 3, 2) if "grey" in part else images
    images = images[np.arange(max(counts)) % len(images)]
    run(part, encoders[1], images[:1])  # loads the device's kernels
    answers, seconds = [], []
    for encoder, count in zip(encoders, counts, strict=True):
        started = time.perf_counter()
        size = 1 if "batch" in part and not answers else count
        found = [run(part, encoder, images[i : i + size]) for i in range(0, count, size)]
        answers.append(np.concatenate(found)[: counts[0]])
        seconds.append((time.perf_counter() - started) / count)
    difference = np.abs(answers[0] - answers[1]).max() / np.abs(answers[0]).max()
    cells = [
        name,
        part,
        *(f"{taken * 1e3:.4g} ms" for taken in seconds),
        f"{seconds[0] / seconds[1]:.1f}",
    ]
    print(
        "|", " | ".join([*cells, f"{difference:.1e}", str(difference <= allowed)]), "|", flush=True
    )
    return difference <= allowed


def run(part, encoder, images):
    """Every answer comes back as a NumPy array, so the device has finished."""
    kind = part.split()[0]
    if kind == "features":
        return encoder.features(images)
    if kind == "draws":
        # One seed, so that both devices get the same noise.
        copies = rescaled(encoder, images)[0].repeat_interleave(DRAWS, dim=0)
        keys = [number.to_bytes(32) for number in range(len(copies))]
        rows = encoder.noisy_features(noisy_copies(copies, keys, SIGMA), SIGMA).cpu().numpy()
        return rows.reshape(len(images), DRAWS, -1)
    queries = Queries(encoder, images, np.full(len(images), 0.2 * encoder.lipschitz_constant))
    return attack_radii(queries) if kind == "attack" else f2iperturb(queries, kind).radii


def enlarged(images, down, across):
    return images.repeat(down, axis=1).repeat(across, axis=2)


if __name__ == "__main__":
    main()
