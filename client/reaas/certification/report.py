"""The report of `reaas certify`, and of `reaas predict`, which has less to show."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from reaas.certification.classes import (
    ClassRow,
    class_rows,
    confusion,
    marked_weak,
    rare_class,
    weakest_first,
)
from reaas.certification.curves import falling_curves
from reaas.certification.digests import count_repeats
from reaas.certification.outcome import Outcome, save_summary
from reaas.data import RawInput
from reaas.report.charts import ReportChart, number_axis
from reaas.report.intervals import Share
from reaas.report.page import rendered, write_page
from reaas.report.radius_text import floored

if TYPE_CHECKING:
    from reaas.certification.method import Method
    from reaas.certification.purchases import Provider
    from reaas.certification.request import CertifyRequest
    from reaas.certification.suspects import Suspects

REPORT_FILE, STRESS_FILE = "report.html", "stress.csv"
_TEMPLATE = "certification.html"
_DOTS_SHOWN = 1000
# What only a run with the head and the data at hand can tell the templates.
_OF_A_RUN = {
    "encoder": None,
    "method_sentences": "methods/base.html",
    "data_notes": (),
    "is_limited": False,
    "suspects": None,
}


@dataclass(frozen=True)
class Report:
    summary: dict[str, Any]
    context: dict[str, Any]  # what else its templates know

    @classmethod
    def of(
        cls,
        outcome: Outcome,
        summary: dict[str, Any],
        marks: Sequence[float],
        show: Callable[[RawInput], Any] | None = None,
        **given: Any,
    ) -> Self:
        """Without `show`, which makes an input fit for its threat's template, none is shown."""
        threat, labels, is_single = outcome.threat, outcome.test.labels, len(outcome.test) == 1
        own = float(floored(float(outcome.radii[0]))) if is_single else 0
        lead = summary["radius"] or outcome.stopped_at or own or summary["certified_at"]
        radii = sorted({lead, *marks})
        certified = {radius: Share.of(outcome.certified(radius)) for radius in radii}
        classes = class_rows(outcome, radii)
        rare = rare_class(classes) if labels else None
        ranked = weakest_first(classes, lead)
        positions = _example_positions(outcome, lead, rare)
        examples = _examples(outcome, positions, show)
        first = next(iter(examples["typical"]), None)
        typical = first if lead and show else None
        context = {
            "signed": "signed_at" in summary,
            "noun": outcome.test.modality,
            "unit": threat.unit,
            "is_graded": threat.is_graded,
            "facts": threat.report_facts(outcome.test, outcome.answers, lead),
            "details": outcome.details,
            "stopped_at": outcome.stopped_at,
            "labelled": labels is not None,
            "copies": count_repeats(outcome.input_digests),
            "lead": lead,
            "right": Share.of(outcome.counted),
            "certified": certified,
            "wrong": Share.of(outcome.mistaken),
            "wrong_and_certified": (outcome.mistaken & threat.covers(outcome.radii, lead)).sum(),
            "commonest": labels and max(Counter(labels).values()) / len(labels),
            "mean_radius": float(outcome.counted_radii.mean()),
            "curves": falling_curves([outcome], radii),
            "classes": classes,
            "rare": rare,
            "false_alarms": rare and _false_alarms(rare, len(outcome.test)),
            "ranked": ranked,
            "weak": marked_weak(ranked, lead, certified[lead]),
            "confusion": labels and confusion(outcome),
            "attack": _attack(outcome) if "attack_radius" in outcome.columns else None,
            "examples": examples,
            "ties": {name: _tie(outcome, positions[name]) for name in ("least", "most")},
            "typical": typical,
            "only": first if is_single else None,
            "changed": typical and threat.changed(typical["shown"], lead),
            "failures": outcome.answers.failures(),
        }
        return cls(summary, _OF_A_RUN | context | given | {"summary": summary})

    def page(self) -> str:
        return rendered(_TEMPLATE, **self.context)

    def save_page(self, path: Path) -> None:
        write_page(path, _TEMPLATE, **self.context)

    def save(self, out: Path) -> None:
        save_summary(out, self.summary)
        self.save_page(out / REPORT_FILE)


def run_report(
    client: "Provider",
    method: "Method",
    outcome: Outcome,
    summary: dict[str, Any],
    request: "CertifyRequest",
    suspects: "Suspects | None",
) -> Report:
    notes = (note for data in (request.train, request.test) if data for note in data.notes)
    return Report.of(
        outcome,
        summary,
        outcome.marks(request.options.radii, request.options.radius),
        lambda raw: outcome.threat.shown(client, method.encoder, raw),
        encoder=method.encoder,
        method_sentences=method.sentences,
        data_notes=[*dict.fromkeys(notes)],
        is_limited=method.run.limit == len(outcome.test),
        suspects=suspects,
    )


def _false_alarms(rare: ClassRow, count: int) -> Share:
    return Share(rare.precision.total - rare.precision.count, count - rare.accuracy.total)


def _attack(outcome: Outcome) -> dict[str, Any]:
    attacked = outcome.answers.column("attack_radius")
    rows = np.flatnonzero(attacked > 0)
    largest = float(attacked[rows].max(initial=0))
    chart = ReportChart(
        number_axis("Smallest successful attack (L2)", largest),
        number_axis("Certified radius", largest),
    )
    shown = rows[:: 1 + len(rows) // _DOTS_SHOWN]
    return {
        "chart": chart,
        "dots": list(zip(attacked[shown].tolist(), outcome.radii[shown].tolist(), strict=True)),
        "count": len(rows),
        "inside": int((outcome.attacked_shares() > 1).sum()),
    }


def _reached(outcome: Outcome) -> np.ndarray:
    """The radii. Past the one at which the proofs stopped, they differ only by luck."""
    return np.minimum(outcome.radii, outcome.stopped_at or np.inf)


def _tie(outcome: Outcome, shown: list[int]) -> dict[str, Any] | None:
    """Of the right answers that are level with the last one shown, if some are left out."""
    if not shown:
        return None
    radius = (reached := _reached(outcome))[shown[-1]]
    level = outcome.counted & (reached == radius)
    if level.sum() == level[shown].sum():
        return None
    return {"count": int(level.sum()), "radius": float(radius)}


def _example_positions(
    outcome: Outcome, lead: float, rare: ClassRow | None
) -> dict[str, list[int]]:
    order = np.lexsort((np.nan_to_num(outcome.answers.column("confidence")), _reached(outcome)))

    def by_radius(flags: np.ndarray) -> list[int]:
        return order[flags[order]].tolist()

    most = outcome.threat.inputs_shown
    right = by_radius(outcome.counted)
    weakest = min(most, (len(right) + 1) // 2)
    strongest = right[weakest:][::-1][:most] if outcome.threat.is_graded else []
    proven = by_radius(outcome.certified(lead)) or right or by_radius(outcome.mistaken)
    if rare:
        proven = [i for i in proven if outcome.predictions[i] == rare.name] or proven
    return {
        "wrong": by_radius(outcome.mistaken)[::-1][:most],
        "abstained": by_radius(outcome.abstained)[:most],
        "least": right[:weakest],
        "most": [i for i in strongest if outcome.radii[i]],
        "typical": proven[len(proven) // 2 :][:1],
    }


def _examples(
    outcome: Outcome, groups: dict[str, list[int]], show: Callable[[RawInput], Any] | None
) -> dict[str, list[dict[str, Any]]]:
    positions, labels = sorted({i for group in groups.values() for i in group}), outcome.test.labels
    examples = {
        position: {
            "id": outcome.test.ids[position],
            "label": labels and labels[position],
            "prediction": outcome.predictions[position],
            "radius": outcome.radii[position],
            "proven": outcome.threat.amount(float(outcome.radii[position])),
            "values": outcome.answers.values[position],
            "shown": show(raw) if show else None,
        }
        for position, raw in zip(positions, outcome.test.select(positions), strict=True)
    }
    return {name: [examples[i] for i in group] for name, group in groups.items()}
