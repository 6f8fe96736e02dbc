"""Labels: one spelling for a class, and no class made of what stands for a missing value."""

import re
from collections import Counter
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
_HIDDEN = ("-1", "?", "unknown", "unlabelled", "unlabeled")
# What joins a row's labels, and the brackets and quotes of a list of them.
_JOINS = re.compile(r"""^\[ ?['"]?|['"]? ?\]$|['"]? ?[#|;,+] ?['"]?""")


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


def joined_labels(classes: Collection[str]) -> dict[str, str]:
    """The classes that are several labels, such as `b#a`, and each one's spelling in order.

    A list always is. Else its parts must be classes too, or be joined in another order as well.
    """
    parts = {name: tuple(filter(None, _JOINS.split(name))) for name in classes}
    orders = Counter(frozenset(order) for order in set(parts.values()))
    joined = {}
    for name, labels in parts.items():
        is_listed = name.startswith("[") and name.endswith("]") and "," in name
        is_known = all(label in classes for label in labels) or orders[frozenset(labels)] > 1
        if len(labels) > 1 and (is_listed or is_known):
            is_one_hot = set(labels) <= {"0", "1"}
            joined[name] = name if is_one_hot else "#".join(sorted(labels))
    return joined


def without_hidden_labels(test: Dataset, classes: Collection[str]) -> tuple[Dataset, list[str]]:
    """Take a test set as unlabelled, with a note of it, if its one label only fills a place.

    Its other labels are spelled as `classes` are, which a stored head may have in an older way.
    """
    if test.labels is None:
        return test, []
    stored = {label_text(name): name for name in sorted(classes)}
    labels = [label if label in classes else stored.get(label, label) for label in test.labels]
    label = labels[0]
    if len(set(labels)) == 1 and label not in classes:
        # Keras and torchvision need a folder around unlabelled images.
        is_wrapper = all(label in name.split("/")[:-1] for name in test.ids)
        if is_wrapper or label.lower() in _HIDDEN:
            fact = f"Every test label is {label}, which is no class"
            return replace(test, labels=None), [f"{fact}, so the test set is taken as unlabelled."]
    return replace(test, labels=labels), []


def _placeholders(classes: set[str]) -> set[str]:
    certain = {name for name in classes if not name or _NO_VALUE.fullmatch(name)}
    doubtful = {name for name in classes if name.lower() in _NO_NUMBER}
    others = classes - certain - doubtful
    return certain | doubtful if others and all(map(_NUMBER.fullmatch, others)) else certain
