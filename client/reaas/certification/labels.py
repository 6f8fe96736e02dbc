"""Checks of the labels, before anything is spent."""

import re
import unicodedata
from collections import Counter, defaultdict

from reaas.data import Dataset
from reaas.data.dataset import AmbiguousLabels, quoted
from reaas.data.labels import joined_labels
from reaas.errors import DataError

# Not between digits, nor a sign: 1-2 is not 12, and -1 is not 1.
_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d])[ _-]+(?=\w)|(?<=\d)[ _-]+(?=[^\W\d])")


def training_classes(train: Dataset, test: Dataset) -> set[str]:
    if train.modality != test.modality:
        raise DataError(f"the training data is {train.modality}s and the test {test.modality}s")
    labels = train.required_labels("the training data")
    if len(classes := set(labels)) < 2:
        raise DataError(f"the training data has one class, {labels[0]!r}; a head needs two")
    return classes


def label_notes(classes: set[str], test: Dataset, *, must_overlap: bool) -> list[str]:
    if isinstance(test.label_error, AmbiguousLabels):
        test.required_labels("the test data")
    strangers = [label for label in test.labels or [] if label not in classes]
    if not strangers:
        return []
    new, known = _some(set(strangers)), _some(classes)
    if must_overlap and len(strangers) == len(test):
        raise DataError(f"no test label ({new}) is among the training labels ({known})")
    return [f"{len(strangers):,} test inputs count as wrong: the head never saw the label {new}."]


def suspect_classes(labels: list[str]) -> list[str]:
    """A slip of the keyboard, or a spreadsheet's row of totals, makes a class of its own."""
    counts, spellings = Counter(labels), defaultdict(set)
    for label in counts:
        plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        spellings[_BETWEEN_WORDS.sub("", plain)].add(label)
    alike = [group for group in spellings.values() if len(group) > 1]
    notes = [
        f"The labels {_some(group)} look alike, but are separate classes." for group in alike[:3]
    ]
    if joined := joined_labels(counts):
        notes.append(f"Each of {_some(set(joined))} joins several labels, and is a class itself.")
    if lone := {label for label, count in counts.items() if count == 1}:
        notes.append(f"Only one training input has the label {_some(lone)}.")
    return notes


def _some(labels: set[str]) -> str:
    return quoted(sorted(labels), 5)
