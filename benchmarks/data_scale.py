"""Time and memory as data grows: `python -m benchmarks.data_scale npz folder photos`."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.client_runs import fresh_service, print_row, run_client

COUNTS = {
    "npz": (10_000, 30_000, 100_000),
    "folder": (10_000, 30_000, 100_000),
    "photos": (20, 100),
}


def thumbnails(count):
    return np.random.default_rng(count).integers(0, 256, (count, 32, 32, 3), np.uint8)


def npz(folder, count):
    np.savez(folder / "images.npz", images=thumbnails(count))
    return ["features", folder / "images.npz", "--out", folder / "features.npz"]


def image_folder(folder, count):
    (folder / "images").mkdir()
    for number, image in enumerate(thumbnails(count)):
        Image.fromarray(image).save(folder / "images" / f"{number}.png", compress_level=0)
    return ["features", folder / "images", "--out", folder / "features.npz"]


def photos(folder, count):
    """Certify a folder of 4000 x 3000 JPEGs, as large on disk as a camera's."""
    random = np.random.default_rng(0)
    for name, level in (("dark", 60), ("light", 160)):
        (folder / "photos" / name).mkdir(parents=True)
        photo = Image.fromarray(random.integers(level, level + 24, (3000, 4000, 3), np.uint8))
        photo.save(first := folder / "photos" / name / "0.jpg", quality=90)
        for number in range(1, count // 2):
            first.with_stem(str(number)).hardlink_to(first)
    data = ["--train", folder / "photos", "--test", folder / "photos", "--limit", count // 5]
    return ["certify", *data, "--out", folder / "report", "--head", "linear"]


FORMS = {"npz": npz, "folder": image_folder, "photos": photos}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forms", nargs="+", choices=FORMS)
    parser.add_argument("--encoder", default="pca", help="A cheap one shows the data's own cost")
    arguments = parser.parse_args()
    print_row("Form", "Images", "Seconds", "ms an image", "Client MB", "API MB", "Worker MB")
    print_row(*["---"] * 7)
    for form in arguments.forms:
        # Peaks never fall, so one service sees the sizes in rising order, after a warm-up.
        with fresh_service() as service:
            measure(service, "npz", 100, arguments.encoder)
            for count in COUNTS[form]:
                measured = measure(service, form, count, arguments.encoder)
                times = f"{measured.seconds:.1f}", f"{1000 * measured.seconds / count:.2f}"
                print_row(form, f"{count:,}", *times, *map(round, measured.peak_megabytes.values()))


def measure(service, form, count, encoder):
    with tempfile.TemporaryDirectory() as folder:
        return run_client(service, *FORMS[form](Path(folder), count), "--encoder", encoder)


if __name__ == "__main__":
    main()
