"""Confidence, unknown inputs and the cost of the guarantee: `python -m benchmarks.shippable`.

Each classifier is also shown the other data set and blank images. Then a classifier that has seen
only some classes of signs is shown the others.
"""

import argparse

import numpy as np

import reaas
from benchmarks.client_runs import fresh_service, print_row
from benchmarks.datasets import data_file

RUNS = {"flowers": ("photo-small", 0.5, "signs"), "signs": ("photo-layers", 0.25, "flowers")}
STRANGERS, UNSEEN_CLASSES = 200, 6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", default=[*RUNS])
    names = parser.parse_args().datasets
    with fresh_service(commands=[("pull", RUNS[name][0]) for name in names]) as service:
        client = reaas.Client(service.url, service.key, progress=True)
        for name in names:
            for figure, value in measure(client, name).items():
                print_row(name, figure, f"{value:.3f}")
        if "signs" in names:
            print_row("signs", "declined of unseen classes", f"{unseen_classes(client):.3f}")


def load(name):
    with np.load(data_file(name)) as data:
        return data["images"], data["labels"]


def unknown_share(model, images):
    return np.mean([answer.declined == "unknown" for answer in model.certify(images)])


def measure(client, name):
    encoder, radius, other = RUNS[name]
    model = reaas.CertifiedClassifier(radius=radius, encoder=encoder, client=client)
    model.fit(*load(f"{name}-train"))
    images, labels = load(f"{name}-test")
    found, truth = model.certify(images), labels.astype(str)
    right = np.array(found.labels) == truth
    guessed = np.array([answer.guess for answer in found]) == truth
    confidence = found.column("confidence")
    gaps = np.bincount(np.minimum(10 * confidence, 9).astype(int), confidence - guessed)
    plain = model.head_.plain.logits(client.features(images, encoder=encoder)).argmax(axis=1)
    colours = np.random.default_rng(0).integers(256, size=(20, 1, 1, 3), dtype=np.uint8)
    colours[:3] = np.reshape([0, 128, 255], (3, 1, 1, 1))
    blanks = np.broadcast_to(colours, (20, *images.shape[1:])).copy()
    return {
        "sigma": model.head_.settings["sigma"],
        "right": right.mean(),
        "certified": (right & (found.radii > radius)).mean(),
        "wrong": np.mean([label is not None for label in found.labels] & ~right),
        "declined as unknown": np.mean([answer.declined == "unknown" for answer in found]),
        "plain head": np.mean(np.array(model.head_.classes)[plain] == truth),
        "guess right": guessed.mean(),
        "calibration error": np.abs(gaps).sum() / len(truth),
        "draws per image": np.nansum(found.column("draws")) / len(truth),
        f"declined of {other}": unknown_share(model, load(f"{other}-test")[0][:STRANGERS]),
        "declined of blanks": unknown_share(model, blanks),
    }


def unseen_classes(client):
    """The test for unknown inputs is the same beside any method, so this takes the cheapest."""
    (images, labels), (tests, truth) = load("signs-train"), load("signs-test")
    unseen = np.random.default_rng(0).choice(np.unique(labels), UNSEEN_CLASSES, replace=False)
    model = reaas.CertifiedClassifier("poison", 1, "photo-layers", client, unknown=0.01)
    model.fit(images[~np.isin(labels, unseen)], labels[~np.isin(labels, unseen)])
    return unknown_share(model, tests[np.isin(truth, unseen)])


if __name__ == "__main__":
    main()
