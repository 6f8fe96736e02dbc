"""Labels: one spelling for a class, and no class made of what stands for a missing value."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from reaas.data.dataset import Dataset, label_text, listed
from reaas.errors import DataError

# What spreadsheets, pandas and databases write where there is no value.
_NO_VALUE = re.compile(
    r"NaN|nan|<NA>|NULL|null|\\N|#N/A|#(DIV/0|NULL|NUM|REF|VALUE|SPILL|CALC|ERROR)!|#NAME\?|Err:\d+"
)
# These can name a class, such as North America, but not where every other class is a number.
_NO_NUMBER = {"na", "n/a", "n.a.", "nan", "none", "null", "inf", "-inf", "-", "?", "."}
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")
# What a benchmark puts in place of the test labels that it keeps secret.
_HIDDEN = ("-1", "?")


def checked_labels(values: Sequence[object], places: Sequence[str]) -> list[str] | None:
    """Return a label for every input or, where none has one, None."""
    typed = ["" if value is None or value != value else str(value) for value in values]
    spellings = {text: label_text(text) for text in dict.fromkeys(typed)}
    labels = [spellings[text] for text in typed]
    classes = set(spellings.values())
    missing = _placeholders(classes)
    if missing == classes:
        return None
    if not missing:
        return labels
    gaps = [position for position, label in enumerate(labels) if label in missing]
    named = listed(f"{places[i]} ({labels[i]!r})" if labels[i] else places[i] for i in gaps)
    verb = "has" if len(gaps) == 1 else "have"
    advice = "; if that is a class, give it another name" if any(missing) else ""
    raise DataError(f"{named} {verb} no label, though other inputs have one{advice}")


def without_hidden_labels(test: Dataset, classes: Collection[str]) -> tuple[Dataset, list[str]]:
    """Take a test set whose labels are all one placeholder as unlabelled, with a note of it."""
    found = set(test.labels or ())
    if len(found) != 1 or (label := found.pop()) not in _HIDDEN or label in classes:
        return test, []
    note = (
        f"Every test label is {label}, which is no class, so the test set is taken as unlabelled."
    )
    return replace(test, labels=None), [note]


def _placeholders(classes: set[str]) -> set[str]:
    certain = {name for name in classes if not name or _NO_VALUE.fullmatch(name)}
    doubtful = {name for name in classes if name.lower() in _NO_NUMBER}
    others = classes - certain - doubtful
    return certain | doubtful if others and all(map(_NUMBER.fullmatch, others)) else certain
