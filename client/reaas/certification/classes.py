"""A run's figures for each class, and which classes are taken for which."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from reaas.certification.outcome import Outcome
from reaas.report.intervals import Share

_MARKED_WEAK = 3
_UNEVEN = 3  # the largest class over the smallest
_MATRIX_CLASSES = 10


@dataclass(frozen=True, eq=False)
class ClassRow:
    name: str
    accuracy: Share
    certified: dict[float, Share]  # by radius
    acr: float
    mistaken_for: tuple[str, int] | None  # its commonest wrong answer, and how often
    precision: Share  # of the inputs that got this answer, those that are of this class


def class_rows(outcome: Outcome, radii: Sequence[float]) -> list[ClassRow]:
    """By label or, without labels, by answer; in the order of their names."""
    members = defaultdict(list)
    for position, name in enumerate(outcome.test.labels or outcome.predictions):
        if name is not None:
            members[name].append(position)
    certified, counted_radii = (
        {radius: outcome.certified(radius) for radius in radii},
        outcome.counted_radii,
    )
    # Of a class's mistakes, the commonest comes last and so stays.
    mistakes = reversed(_mistakes(outcome).most_common())
    mistaken_for = {label: (answer, count) for (label, answer), count in mistakes}
    answered = Counter(_answers(outcome))
    return [
        ClassRow(
            name,
            Share.of(outcome.counted[members[name]]),
            {radius: Share.of(each[members[name]]) for radius, each in certified.items()},
            float(counted_radii[members[name]].mean()),
            mistaken_for.get(name),
            Share(int(outcome.counted[members[name]].sum()), answered[name]),
        )
        for name in sorted(members, key=numbers_in_order)
    ]


def class_figures(outcome: Outcome, radius: float) -> dict[str, Any]:
    """For summary.json. `certified` is at `radius`."""
    if outcome.test.labels is None:
        return {"classes": None, "balanced_accuracy": None}
    classes = {
        row.name: {
            "count": row.accuracy.total,
            "accuracy": row.accuracy.value,
            "precision": row.precision.value if row.precision.total else None,
            "certified": row.certified[radius].value,
        }
        for row in class_rows(outcome, [radius])
    }
    balanced = sum(own["accuracy"] or 0 for own in classes.values()) / len(classes)
    return {"classes": classes, "balanced_accuracy": balanced}


def rare_class(rows: Sequence[ClassRow]) -> ClassRow | None:
    """The smallest class, where one other is most of the data: overall figures then hide it."""
    counts = [row.accuracy.total for row in rows]
    if len(rows) < 2 or max(counts) < max(sum(counts) / 2, _UNEVEN * min(counts)):
        return None
    return rows[counts.index(min(counts))]


def weakest_first(rows: Sequence[ClassRow], radius: float) -> list[ClassRow]:
    return sorted(
        rows, key=lambda row: (row.certified[radius].value, row.accuracy.value, -row.accuracy.total)
    )


def marked_weak(ranked: Sequence[ClassRow], radius: float, overall: Share) -> list[ClassRow]:
    """Of those below the whole: the lowest third, or the lowest three. A tie is never split."""
    most = min(_MARKED_WEAK, (len(ranked) + 1) // 3)
    bar = min([overall.value, *(row.certified[radius].value for row in ranked[most:])])
    return [row for row in ranked[:most] if row.certified[radius].value < bar]


def confusion(outcome: Outcome) -> dict[str, Any]:
    """The matrix of all classes or, if they are many, of those in the commonest mistakes.

    A row has a count for each of `names`, then for any other class, then for no answer.
    """
    pairs = Counter(zip(outcome.test.labels or (), _answers(outcome), strict=True))
    every = dict.fromkeys(name for pair in pairs for name in pair if name is not None)
    confused = [name for pair, _ in _mistakes(outcome).most_common() for name in pair]
    shown = list(dict.fromkeys([*confused, *every]))[:_MATRIX_CLASSES]
    names, totals = sorted(shown, key=numbers_in_order), Counter(outcome.test.labels)
    rows: list[dict[str, Any]] = []
    for label in filter(totals.get, names):
        counts, unanswered = [pairs[label, name] for name in names], pairs[label, None]
        other = totals[label] - sum(counts) - unanswered
        rows.append({"name": label, "total": totals[label], "counts": [*counts, other, unanswered]})
    return {
        "names": names,
        "rows": rows,
        "classes": len(every),
        "has_other": any(row["counts"][-2] for row in rows),
        "has_unanswered": any(row["counts"][-1] for row in rows),
    }


def numbers_in_order(name: str) -> tuple[str, str]:
    """A key that puts `class 2` before `class 10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold()), name


def _answers(outcome: Outcome) -> list[str | None]:
    failed = outcome.answers.errors
    return [None if i in failed else guess for i, guess in enumerate(outcome.predictions)]


def _mistakes(outcome: Outcome) -> Counter[tuple[str, str]]:
    pairs = zip(outcome.test.labels or (), _answers(outcome), strict=False)
    return Counter((label, guess) for label, guess in pairs if guess is not None and guess != label)
