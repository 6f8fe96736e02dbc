"""The report of `reaas certify`."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from reaas import schemas
from reaas.certification.classes import (
    ClassRow,
    class_rows,
    confusion,
    marked_weak,
    rare_class,
    weakest_first,
)
from reaas.certification.curves import falling_curves
from reaas.certification.method import Method
from reaas.certification.outcome import Outcome, save_summary
from reaas.certification.purchases import Provider
from reaas.certification.request import CertifyRequest
from reaas.certification.suspects import Suspects
from reaas.report.charts import ReportChart, number_axis
from reaas.report.intervals import Share
from reaas.report.page import write_page
from reaas.report.radius_text import floored

REPORT_FILE, STRESS_FILE = "report.html", "stress.csv"
_DOTS_SHOWN = 1000


@dataclass(frozen=True)
class Report:
    summary: dict[str, Any]
    context: dict[str, Any]  # what else its templates know

    def save(self, out: Path) -> None:
        save_summary(out, self.summary)
        write_page(out / REPORT_FILE, "certification.html", summary=self.summary, **self.context)


def run_report(
    client: Provider,
    method: Method,
    outcome: Outcome,
    summary: dict[str, Any],
    request: CertifyRequest,
    findings: list[str],
    suspects: Suspects | None,
) -> Report:
    encoder, threat, labels = method.encoder, outcome.threat, outcome.test.labels
    radii = outcome.marks(request.options.radii, request.options.radius)
    own = float(floored(float(outcome.radii[0]))) if len(outcome.test) == 1 else 0
    lead = method.run.radius or outcome.stopped_at or own or summary["certified_at"]
    radii = sorted({lead, *radii})
    certified = {radius: Share.of(outcome.certified(radius)) for radius in radii}
    classes = class_rows(outcome, radii)
    rare = rare_class(classes) if labels else None
    ranked = weakest_first(classes, lead)
    examples = _examples(client, encoder, outcome, _example_positions(outcome, lead, rare))
    typical = next(iter(examples["typical"]), None) if lead else None
    context = {
        "encoder": encoder,
        "notes": request.notes + findings,
        "data_notes": [
            *dict.fromkeys(
                note for data in (request.train, request.test) if data for note in data.notes
            )
        ],
        "noun": outcome.test.modality,
        "unit": threat.unit,
        "is_graded": threat.is_graded,
        "facts": threat.report_facts(outcome.test, outcome.answers, lead),
        "method_sentences": method.sentences,
        "details": outcome.details,
        "stopped_at": outcome.stopped_at,
        "is_limited": method.run.limit == len(outcome.test),
        "labelled": labels is not None,
        "lead": lead,
        "right": Share.of(outcome.counted),
        "certified": certified,
        "wrong": Share.of(outcome.mistaken),
        "wrong_and_certified": int((outcome.mistaken & threat.covers(outcome.radii, lead)).sum()),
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
        "suspects": suspects,
        "typical": typical,
        "only": examples["typical"][0] if len(outcome.test) == 1 and examples["typical"] else None,
        "changed": typical and threat.changed(typical["shown"], lead),
        "failures": outcome.answers.failures(),
    }
    return Report(summary, context)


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


def _example_positions(
    outcome: Outcome, lead: float, rare: ClassRow | None
) -> dict[str, list[int]]:
    def by_radius(flags: np.ndarray) -> list[int]:
        return sorted(np.flatnonzero(flags).tolist(), key=lambda i: outcome.radii[i])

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
    client: Provider, encoder: schemas.Encoder, outcome: Outcome, groups: dict[str, list[int]]
) -> dict[str, list[dict[str, Any]]]:
    positions, labels = sorted({i for group in groups.values() for i in group}), outcome.test.labels
    examples = {
        position: {
            "id": outcome.test.ids[position],
            "label": labels and labels[position],
            "prediction": outcome.predictions[position],
            "radius": outcome.radii[position],
            "proven": outcome.threat.amount(outcome.radii[position]),
            "values": outcome.answers.values[position],
            "shown": outcome.threat.shown(client, encoder, raw),
        }
        for position, raw in zip(positions, outcome.test.select(positions), strict=True)
    }
    return {name: [examples[i] for i in group] for name, group in groups.items()}
