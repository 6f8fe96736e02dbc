"""`--fail-if-worse`: whether one run is worse than another by more than chance explains."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
from scipy.stats import binom, hypergeom

from reaas.comparison.groups import CHANCE, RunGroup
from reaas.comparison.runs import Run, have_same_inputs
from reaas.errors import ReaasError


@dataclass(frozen=True)
class Difference:
    figure: str  # as `--require` names it
    first: float
    last: float
    chance: float  # that an equally good run does this badly, or worse
    least_chance: float  # had the last run done as badly as these counts allow


def worse_figures(groups: Sequence[RunGroup], first: Run, last: Run) -> list[Difference]:
    """Two equally good runs get any at most 5% of the time: half overall, and half in classes."""
    group = next(group for group in groups if first in group.runs)
    if first is last:
        raise ReaasError("--fail-if-worse needs two runs")
    if last not in group.runs or not (classes := sorted(first.classes & last.classes)):
        raise ReaasError(
            f"--fail-if-worse cannot weigh {last.name} against {first.name}: both need labels, "
            "the same threat, and a class in common"
        )
    for run in (first, last):
        if not run.sought(group.lead):
            raise ReaasError(f"{run.name} sought no proof as far as {group.lead:g}")
    families = [None], classes
    return [
        worse
        for names in families
        for worse in _beyond_chance([*_differences(first, last, group.lead, names)], CHANCE / 2)
    ]


def _differences(
    first: Run, last: Run, radius: float, names: Sequence[str | None]
) -> Iterator[Difference]:
    """Exact and one-sided: McNemar's test on the same inputs, and else Fisher's."""
    is_paired = have_same_inputs([first, last])
    tables = [_table(run, radius, slice(None)) for run in (first, last)]
    pairs = [_table(run, radius, run.order) for run in (first, last) if is_paired]
    for name in names:
        for figure in ("accuracy", "certified"):
            before, after = (_column(table, figure, name) for table in tables)
            terms: tuple[float, ...]  # of the law that an equally good run's score follows
            if is_paired:
                old, new = (_column(table, figure, name) for table in pairs)
                score, law, terms = (new & ~old).sum(), binom, ((old ^ new).sum(), 0.5)
            else:
                both = np.append(before, after)
                score, law, terms = after.sum(), hypergeom, (len(both), both.sum(), len(after))
            chances = law.cdf([score, law.support(*terms)[0]], *terms).tolist()
            called = figure if name is None else f"{figure}:{name}"
            yield Difference(called, float(before.mean()), float(after.mean()), *chances)


def _table(run: Run, radius: float, rows: list[int] | slice) -> dict[str, np.ndarray]:
    return {
        "label": np.array(run.outcome.test.labels)[rows],
        "accuracy": run.outcome.counted[rows],
        "certified": run.outcome.certified(radius)[rows],
    }


def _column(table: dict[str, np.ndarray], figure: str, name: str | None) -> np.ndarray:
    return table[figure] if name is None else table[figure][table["label"] == name]


def _beyond_chance(differences: Sequence[Difference], level: float) -> list[Difference]:
    """Tarone's rule (1990): `level` is divided only among the tests that could fail at all."""
    least = np.array([difference.least_chance for difference in differences])
    parts = next(parts for parts in count(1) if (least <= level / parts).sum() <= parts)
    return [difference for difference in differences if difference.chance <= level / parts]
