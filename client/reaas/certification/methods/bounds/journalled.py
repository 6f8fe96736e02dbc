"""The head's two steps, kept in the journal.

Training again could give other feature radii, and so another job to pay for.
"""

from pathlib import Path

import numpy as np

from reaas.certification.method import Method
from reaas.certification.methods.bounds import Options
from reaas.certification.methods.bounds.head import Certificates, FeatureHead, load_head
from reaas.certification.methods.bounds.training import Reach, train_head
from reaas.certification.purchases import Purchases
from reaas.errors import DataError
from reaas.sdk.journal import array_digest, fingerprint


def answered(features: np.ndarray) -> np.ndarray:
    return np.flatnonzero(~np.isnan(features[:, 0]))


def trained_head(
    purchases: Purchases,
    method: Method[Options],
    kind: str,
    features: np.ndarray,
    labels: list[str],
    reach: Reach | None,
) -> FeatureHead:
    rows = answered(features)
    if len(rows) < len(features):
        features, labels = features[rows], [labels[row] for row in rows]
    if len(set(labels)) < 2:
        raise DataError("fewer than two classes have a training input that could be read")
    service, run, encoder = purchases.service, method.run, method.encoder
    settings = (kind, run.certifier, method.options.tradeoff, run.seed)
    aim = [run.radius] if reach else []
    key = f"head-{fingerprint(array_digest(features), labels, settings, encoder.digest, *aim)}"
    if path := service.journal.kept(key):
        return load_head(path)
    head = train_head(
        features,
        labels,
        head=kind,
        certifier=method.name,
        tradeoff=method.options.tradeoff,
        seed=run.seed or 0,
        progress=service.progress.stage("Training the head"),
        reach=reach,
    )
    service.journal.keep(key, lambda path: head.save(path, encoder_digest=encoder.digest))
    return head


def certified_features(
    purchases: Purchases, options: Options, head: FeatureHead, features: np.ndarray
) -> Certificates:
    """Certify every row. One that failed, like an abstention, has no prediction."""
    service, rows = purchases.service, answered(features)
    key = (
        f"radii-{fingerprint(array_digest(features), head.digest, options.samples, options.alpha)}"
    )
    if path := service.journal.kept(key):
        with np.load(path) as saved:
            predictions = [name or None for name in saved["predictions"].tolist()]
            return Certificates(predictions, saved["radii"], float(saved["chance"]))
    found = head.certify(
        features[rows],
        samples=options.samples,
        alpha=options.alpha,
        key=purchases.noise_key,
        progress=service.progress.stage("Feature radii"),
    )
    predictions, radii = [None] * len(features), np.zeros(len(features))
    chance = found.failure_probability
    radii[rows] = found.feature_radii
    for row, prediction in zip(rows, found.predictions, strict=True):
        predictions[row] = prediction

    def save(path: Path) -> None:
        with path.open("wb") as file:
            names = np.array([name or "" for name in predictions])
            np.savez(file, predictions=names, radii=radii, chance=chance)

    service.journal.keep(key, save)
    return Certificates(predictions, radii, chance)
