"""The benchmarks' data: the official sets in $BENCHMARK_DATA, or else the copies in ../shared."""

import os
import sys
from pathlib import Path

import numpy as np

from benchmarks.support.shared import ROOT, SHARED, unpack
from reaas.data import open_dataset, to_pixels
from reaas.data.preparing import resized
from reaas.sdk.journal import fingerprint

SIDE = 32
# The sets that are certified by noise keep more of their pixels.
LARGER_SIDES = {"flowers": 224, "stl96": 96}
CONVERTED = ROOT / "out" / "data"
# Where each official download unpacks. SVHN's and MNIST's files come without a folder.
OFFICIAL = {
    "cifar10": ("cifar-10-batches-py", "cifar-10-batches-bin"),
    "stl10": ("stl10_binary",),
    "stl96": ("stl10_binary",),
    "tiny-imagenet": ("tiny-imagenet-200",),
}
LOOSE_FILES = {
    "svhn-train": "train_32x32.mat",
    "svhn-test": "test_32x32.mat",
    "mnist-train": "train-images*-ubyte*",
    "mnist-test": "t10k-images*-ubyte*",
}


def data_file(name, folder=None):
    """For `cifar10-test`, say. Images come as an .npz of uint8 `images` and integer `labels`."""
    folder = folder or os.environ.get("BENCHMARK_DATA")
    if not folder:
        if not SHARED.is_dir():
            sys.exit("set BENCHMARK_DATA to a folder of data sets: see docs/results.md")
        return unpack(name)
    folder = Path(folder).expanduser().resolve()
    if ready := sorted(folder.glob(f"{name}.*")):
        return ready[0]
    data, _, split = name.rpartition("-")
    patterns = filter(None, [data, *OFFICIAL.get(data, ()), LOOSE_FILES.get(name)])
    source = next((path for pattern in patterns for path in sorted(folder.glob(pattern))), None)
    if source is None:
        sys.exit(f"{folder} has no {name}: see docs/results.md")
    # Named by its source, so that it is never taken for another folder's or for our copy.
    path = CONVERTED / fingerprint(str(source))[:12] / f"{name}.npz"
    if not path.exists():
        _convert(open_dataset(source, split=split), path, LARGER_SIDES.get(data, SIDE))
    return path


def _convert(dataset, path, side):
    if max(to_pixels(next(iter(dataset))).shape[:2]) > side:
        images = [np.rint(255 * to_pixels(raw)).astype(np.uint8) for raw in resized(dataset, side)]
    else:
        images = [to_pixels(raw) for raw in dataset]
    shape = max(image.shape for image in images)  # Tiny-ImageNet has some grey images
    images = np.stack([np.broadcast_to(image, shape) for image in images])
    classes = sorted(set(dataset.labels), key=lambda label: (len(label), label))
    numbers = {label: number for number, label in enumerate(classes)}
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"draft-{path.name}")
    np.savez(draft, images=images, labels=[numbers[label] for label in dataset.labels])
    draft.replace(path)
