"""A warning for a text encoder that says next to nothing about the user's classes."""

from collections import Counter
from typing import TYPE_CHECKING

from reaas.certification.outcome import Outcome
from reaas.data import Dataset

if TYPE_CHECKING:
    from reaas.certification.heads import Head

_LEAST_INPUTS = 20
_LEAST_GAIN = 0.25  # the share of a constant answer's errors that a useful head avoids
_ADVICE = {
    "synonyms": (
        "A synonym encoder knows only the task that it was trained for, which for sst2-pooled is "
        "English sentiment. For other tasks, use a pretrained encoder such as text-small."
    ),
    "edits": "The encoder may not know the language, or single words may not tell the class.",
}


def chance_notes(outcome: Outcome, head: "Head", train: Dataset | None) -> list[str]:
    """Judged on the test inputs or, if they have no labels, on held-out training inputs."""
    labels, accuracy = outcome.test.labels, float(outcome.counted.mean())
    count = len(outcome.test)
    if labels is None and train is not None and head.validation:
        labels, accuracy = train.labels, head.validation["accuracy"]
        count = int(head.validation["count"])
    if outcome.threat.name not in _ADVICE or labels is None or count < _LEAST_INPUTS:
        return []
    # Test inputs that are all of one class say nothing of how often guessing is right.
    commonest = max(Counter(labels).values()) / len(labels)
    chance = commonest if commonest < 1 else 1 / len(head.classes)
    if accuracy - chance >= _LEAST_GAIN * (1 - chance):
        return []
    return [
        f"The accuracy, {accuracy:.1%}, is near chance: guessing scores {chance:.1%}. "
        + _ADVICE[outcome.threat.name]
    ]
