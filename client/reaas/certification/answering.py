"""A method's head with the plain head beside it: the steps that `certify` and a host share."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from safetensors.numpy import load_file, save_file

from reaas.certification.method import Method
from reaas.certification.outcome import UNKNOWN, Outcome
from reaas.certification.plain import PlainHead, chances
from reaas.certification.purchases import Purchases
from reaas.certification.ridge import fit_ridge
from reaas.data import Dataset
from reaas.sdk.journal import Journal, array_digest, fingerprint

if TYPE_CHECKING:
    from reaas.certification.head import Head

_SCORES_GIVEN = 5


@dataclass(frozen=True)
class LeftOut:
    """What a plain head says of each training input that it did not learn from."""

    positions: np.ndarray  # in the training data
    targets: np.ndarray  # their labels, as class numbers
    scores: np.ndarray  # positions x classes: near 1 for the input's class, and near 0 for others


def with_plain_head(
    method: Method, purchases: Purchases, head: "Head", data: Dataset
) -> tuple["Head", LeftOut | None]:
    if (features := method.plain_features(purchases, data)) is None:
        return head, None
    numbers = {name: number for number, name in enumerate(head.classes)}
    targets = np.array([numbers.get(label, -1) for label in data.labels or ()])
    positions = np.flatnonzero((targets >= 0) & np.isfinite(features[:, 0]))
    if len(positions) < len(data):
        features, targets = features[positions], targets[positions]
    if len(set(targets)) < 2:
        return head, None
    journal = purchases.service.journal
    plain, scores = _kept_fit(journal, features, targets, len(head.classes), method.unknown)
    settings = head.settings | ({"unknown": method.unknown} if method.unknown else {})
    return replace(head, plain=plain, settings=settings), LeftOut(positions, targets, scores)


def _kept_fit(
    journal: Journal, features: np.ndarray, targets: np.ndarray, classes: int, unknown: float
) -> tuple[PlainHead, np.ndarray]:
    """Fitted once in a run, since it decides which test inputs are worth a proof."""
    name = f"plain-{fingerprint(array_digest(features, targets), classes, unknown)}"
    if path := journal.kept(name):
        arrays = load_file(path)
        scores = arrays.pop("left_out")
        return PlainHead(**arrays), scores
    ridge = fit_ridge(features, targets, classes)
    plain = PlainHead.fit(ridge, features, targets, unknown)
    journal.keep(name, partial(save_file, vars(plain) | {"left_out": ridge.left_out.copy()}))
    return plain, ridge.left_out


def answer(method: Method, purchases: Purchases, head: "Head", inputs: Dataset) -> Outcome:
    """The method's outcome, with unknown inputs declined, and a guess for every input."""
    if head.plain is None or (features := method.plain_features(purchases, inputs)) is None:
        return method.certify(purchases, head, inputs)
    strangers = head.plain.strangers(features)
    purchases.unwanted = set(np.flatnonzero(strangers).tolist())
    outcome = method.certify(purchases, head, inputs)
    logits, numbers = head.plain.logits(features), {name: n for n, name in enumerate(head.classes)}
    plain_guesses: list[str | None] = [None] * len(inputs)
    for position, values in enumerate(outcome.answers.values):
        if position in outcome.answers.errors or not np.isfinite(own := logits[position]).all():
            continue
        plain_guesses[position] = head.classes[own.argmax()]
        label = outcome.predictions[position]
        # Else padding could void a guarded label, by making its text look unknown.
        is_guarded = label is not None and label == head.settings.get("guard")
        if strangers[position] and not is_guarded:
            outcome.predictions[position] = None
            values.update(outcome.threat.blank_cells(), radius=0, declined=UNKNOWN)
        elif label is not None:
            # Where the two heads differ, the label is taken to be just the likelier.
            own[numbers[label]] = own.max() + 1e-6
        shares = chances(own)
        likeliest = np.argsort(-own)[:_SCORES_GIVEN]
        scores = {head.classes[number]: round(float(shares[number]), 4) for number in likeliest}
        guess = head.classes[likeliest[0]]
        values.update(guess=guess, confidence=scores[guess], scores=scores)

    def charge(position: int) -> int | list[str]:
        own = outcome.charge(position)
        return own + method.plain_queries if isinstance(own, int) else own

    return replace(outcome, plain_guesses=plain_guesses, chances=chances(logits), charge=charge)
