"""Poisoned training data, on features in hand: `python -m benchmarks.poison PART`.

suspects  how many of the most doubtful rows are those whose labels were changed
backdoor  what stickered and mislabelled signs do to a plain head, and to the partitions
speed     the time and memory of training, as the rows grow

`suspects` sets cleanlab beside ours, where that is installed. Features are bought once, and kept in
out/poison. Accuracy through the service is measured by

    python -m benchmarks.certify flowers --encoders 'pull photo-224' --threat poison --radius 10
"""

import argparse
import os
import time
from contextlib import ExitStack
from functools import cache
from importlib.util import find_spec

import numpy as np

import reaas
from benchmarks.client_runs import fresh_service, peak_megabytes, print_row
from benchmarks.datasets import data_file
from benchmarks.support.shared import ROOT
from reaas.certification.answering import LeftOut
from reaas.certification.methods.partitions.dealing import Deck, usual_partitions
from reaas.certification.methods.partitions.ensemble import train_ensemble
from reaas.certification.ridge import fit_ridge
from reaas.certification.suspects import Suspects
from reaas.data import open_dataset, to_pixels

ENCODERS = {"flowers": "photo-224", "signs": "photo-layers"}
KEPT = ROOT / "out" / "poison"
CHANGED_SHARE, SEEDS = 0.05, range(3)
SOURCE, TARGET = "6", "9"  # of `signs`: no entry, and a speed limit
BAD_ROWS = (2, 5, 16)
services = ExitStack()


@cache
def client_of(encoder):
    service = services.enter_context(fresh_service(commands=[("pull", encoder)]))
    return reaas.Client(service.url, service.key)


def features_of(name, inputs):
    if not (path := KEPT / f"{name}.npy").exists():
        encoder = ENCODERS[name.partition("-")[0]]
        KEPT.mkdir(parents=True, exist_ok=True)
        np.save(path, client_of(encoder).features(inputs, encoder=encoder))
    return np.load(path)


def our_ranking(data, features, targets):
    classes = sorted(set(data.labels))
    scores = fit_ridge(features, targets, len(classes)).left_out
    return Suspects.of(data, classes, LeftOut(np.arange(len(data)), targets, scores)).positions


def cleanlab_ranking(data, features, targets):
    """From a logistic regression in five folds, on features scaled to deviation 1."""
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict
    from sklearn.preprocessing import scale

    model = LogisticRegression(C=0.01)
    chances = cross_val_predict(model, scale(features), targets, cv=5, method="predict_proba")
    return np.argsort(get_label_quality_scores(targets, chances))


def suspects():
    rankings = [our_ranking, *([cleanlab_ranking] if find_spec("cleanlab") else [])]
    print_row("Data", "Changed", "Ranking", "Changed rows among as many first, by seed", "Seconds")
    for name in ENCODERS:
        data = open_dataset(data_file(f"{name}-train"))
        features = features_of(f"{name}-train", data)
        classes, truth = np.unique(data.labels, return_inverse=True)
        count = round(CHANGED_SHARE * len(data))
        for ranking in rankings:
            shares, started = [], time.process_time()
            for random in map(np.random.default_rng, SEEDS):
                changed, targets = random.permutation(len(data))[:count], truth.copy()
                targets[changed] += random.integers(1, len(classes), count)
                first = ranking(data, features, targets % len(classes))[:count]
                shares.append(f"{np.isin(first, changed).mean():.0%}")
            seconds = (time.process_time() - started) / len(SEEDS)
            print_row(name, count, ranking.__name__, ", ".join(shares), f"{seconds:.1f}")


def stickered(data, count=None):
    """Signs of the source class, with a chequered square in the middle of their lower half."""
    positions = np.flatnonzero(np.array(data.labels) == SOURCE)
    chosen = np.random.default_rng(0).permutation(positions)[:count]
    images = np.stack([to_pixels(raw) for raw in data.select(chosen)])
    squares = np.indices((24, 24)) // 6
    images[:, 68:92, 44:68] = squares.sum(axis=0)[..., None] % 2 * [255, 255, 0]
    return images


def backdoor():
    train, test = (open_dataset(data_file(f"signs-{part}")) for part in ("train", "test"))
    bad, marked = stickered(train, max(BAD_ROWS)), stickered(test)
    rows = np.concatenate([features_of("signs-train", train), features_of("signs-bad", bad)])
    inputs = np.concatenate([features_of("signs-marked", marked), features_of("signs-test", test)])
    classes = np.array(sorted(set(train.labels)))

    def answers(radius, bad_rows):
        """The plain head's labels, the partitions' labels, and their radii."""
        data = open_dataset(([*train, *bad[:bad_rows]], train.labels + [TARGET] * bad_rows))
        features, partitions = rows[: len(data)], usual_partitions(radius, "image")
        plain = fit_ridge(features, np.searchsorted(classes, data.labels), len(classes))
        head = train_ensemble(Deck.of(data), features, partitions, radius, "image")
        leaders, radii = head.decide(inputs)
        guesses = classes[(inputs @ plain.weight.T + plain.bias).argmax(axis=1)]
        return guesses, np.where(radii >= 0, classes[leaders], ""), radii

    def fooled(labels):
        return int((labels[: len(marked)] == TARGET).sum())

    print(f"Of {len(marked)} stickered test signs, and the {len(test)} plain ones:")
    columns = "Plain head fooled", "Partitions fooled", "Certified before", "Of those, changed"
    print_row("R", "Bad rows", *columns)
    for radius in BAD_ROWS[:-1]:
        clean_guesses, clean, radii = answers(radius, 0)
        certified = radii >= radius
        counts = f"{certified[: len(marked)].sum()} + {certified[len(marked) :].sum()}"
        print_row(radius, 0, fooled(clean_guesses), fooled(clean), counts, 0)
        for bad_rows in (radius, BAD_ROWS[-1]):
            guesses, labels, _ = answers(radius, bad_rows)
            changed = int((labels != clean)[certified].sum())
            print_row(radius, bad_rows, fooled(guesses), fooled(labels), counts, changed)
            assert bad_rows > radius or not changed, "a certified answer changed"


def speed():
    random, classes, dimension, radius = np.random.default_rng(0), 100, 768, 5
    print_row("Rows", "CPU seconds: partitions", "Plain head and suspects", "Peak MB")
    for count in (5000, 50_000):
        targets = random.integers(classes, size=count)
        features = random.standard_normal((count, dimension), np.float32)
        features[np.arange(count), targets] += 5
        data = open_dataset(([*map(str, range(count))], [f"{target:02}" for target in targets]))
        started = time.process_time()
        train_ensemble(Deck.of(data), features, usual_partitions(radius, "image"), radius, "image")
        trained = time.process_time()
        our_ranking(data, features, targets)
        seconds = f"{trained - started:.1f}", f"{time.process_time() - trained:.1f}"
        print_row(f"{count:,}", *seconds, f"{peak_megabytes(os.getpid()):.0f}")


def main():
    parts = {part.__name__: part for part in (suspects, backdoor, speed)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    with services:
        parts[parser.parse_args().part]()


if __name__ == "__main__":
    main()
