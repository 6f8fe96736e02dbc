"""The folder that `reaas verify` writes. Its report's charts measure epsilon in levels of 255."""

import json
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from reaas import __version__, schemas
from reaas.certification.digests import data_digest, input_digests
from reaas.data import Dataset, to_pixels
from reaas.data.preparing import overlap_notes
from reaas.errors import DataError, InputError, ReaasError
from reaas.report.charts import ReportChart, number_axis, share_axis
from reaas.report.page import thumbnail, write_page
from reaas.sdk.results import write_csv
from reaas.sdk.session import Session
from reaas.verify.audit import COLUMNS, Audit, AuditOptions, audit_encoder

_LEVELS = 255
_EPSILON = "Change to each colour value (epsilon), in levels of 255"
_BINS, _CURVE_POINTS, _PICTURES, _COUNTEREXAMPLES, _NAMED_FAILURES = 32, 240, 6, 2, 20


def write_report(path: Path, audits: Sequence[Audit], options: AuditOptions) -> None:
    write_page(
        path,
        "verification.html",
        data=audits[0].dataset.name,
        data_digest=data_digest(input_digests(audits[0].dataset), audits[0].dataset.labels),
        client_version=__version__,
        options=options,
        winner=_proven_best(audits),
        encoders=[_encoder(audit) for audit in audits],
        accuracy=_accuracy_chart(audits, options.epsilon),
        spread=_spread_chart(audits),
    )


def _proven_best(audits: Sequence[Audit]) -> dict[str, Any] | None:
    """The encoder whose lower bound passes every other's upper one, on the very same pairs."""
    best, *others = sorted(audits, key=lambda audit: -audit.figures["acr_cl"])
    for other in others:
        attacked = other.figures["mean_attack_radius"]
        is_behind = attacked is not None and attacked < best.figures["acr_cl"]
        if not is_behind or other.radii.errors.keys() != best.radii.errors.keys():
            return None
    return best.figures


def _accuracy_chart(audits: Sequence[Audit], epsilon: float | None) -> dict[str, Any]:
    """For each encoder, the share of pairs certified, and the share that the attack left whole."""
    radii = [
        [_LEVELS * audit.pair_radii(name) for name in ("radii", "attack_radii")] for audit in audits
    ]
    ends = [
        max(certified.max(), np.quantile(np.append(attacked[attacked < np.inf], 0), 0.95))
        for certified, attacked in radii
    ]
    across = number_axis(_EPSILON, max(*ends, _LEVELS * (epsilon or 0)))
    grid = np.linspace(0, across.top, _CURVE_POINTS)
    curves = [
        [[(x, float((own > x).mean())) for x in grid] if len(own) else [] for own in both]
        for both in radii
    ]
    return {"chart": ReportChart(across, share_axis("Pairs")), "curves": curves}


def _spread_chart(audits: Sequence[Audit]) -> dict[str, Any]:
    radii = [_LEVELS * audit.pair_radii() for audit in audits]
    across = number_axis("Certified radius, in levels of 255", max(own.max() for own in radii))
    edges = np.linspace(0, across.top, _BINS + 1)
    counts = [np.histogram(own.clip(max=across.top), edges)[0] for own in radii]
    up = number_axis("Pairs", max(bars.max() for bars in counts), whole=True)
    outlines = [list(zip(edges.repeat(2), [0, *bars.repeat(2), 0], strict=True)) for bars in counts]
    return {"chart": ReportChart(across, up), "outlines": outlines}


def _encoder(audit: Audit) -> dict[str, Any]:
    radii = audit.radii.column("radius")
    order = [int(place) for place in radii.argsort(kind="stable") if not np.isnan(radii[place])]
    most = min(_PICTURES, len(order) // 2)
    values, attacked = audit.radii.values, audit.pair_radii("attack_radii")
    failures = sorted(audit.errors.items())[:_NAMED_FAILURES]
    return {
        "figures": audit.figures,
        "low": float(np.quantile(audit.pair_radii(), 0.1, method="lower")),
        "most": [_picture(audit, position) for position in order[::-1][:most]],
        "least": [
            _picture(audit, position) for position in order[: min(_PICTURES, len(order) - most)]
        ],
        "counterexamples": _counterexamples(audit),
        "degenerate": sum("note" in own for own in values),
        "contradictions": int((audit.pair_radii() > attacked).sum()) if len(attacked) else 0,
        "sizes": sorted({(own["width"], own["height"]) for own in values if own}),
        "terms": audit.encoder.terms,
        "input_shape": audit.encoder.input_shape,
        "failures": [(audit.dataset.ids[position], error) for position, error in failures],
    }


def _picture(audit: Audit, position: int) -> dict[str, Any]:
    return {
        "id": audit.dataset.ids[position],
        "radius": audit.radii.values[position]["radius"],
        "shown": thumbnail(next(iter(audit.dataset.select([position])))),
    }


def _counterexamples(audit: Audit) -> list[dict[str, Any]]:
    """The first of each of a few images, with its change stretched to the full range."""
    shown = []
    firsts = {found["id"]: found for found in reversed(list(audit.counterexamples()))}
    for name, found in islice(reversed(firsts.items()), _COUNTEREXAMPLES):
        position, pixels = audit.dataset.ids.index(name), np.array(found["pixels"])
        try:
            image = to_pixels(next(iter(audit.dataset.select([position]))))
        except InputError:
            continue
        change = pixels - (image / 255 if image.dtype == np.uint8 else image)
        stretched = 0.5 + change / (2 * np.abs(change).max() or 1)
        negative = found["negative"]
        pictures = [("Image", f"id {name}", thumbnail(image))]
        pictures += [("Change", "amplified", thumbnail(stretched))]
        pictures += [("Result", "breaks it", thumbnail(pixels))]
        if negative in audit.dataset.ids:
            other = _picture(audit, audit.dataset.ids.index(negative))["shown"]
            pictures += [("Negative", f"id {negative}", other)]
        shown.append({"pictures": pictures})
    return shown


def audit_encoders(
    session: Session,
    dataset: Dataset,
    encoders: Sequence[schemas.Encoder],
    train: Dataset | None,
    options: AuditOptions,
    out: Path,
) -> list[Audit]:
    """Verify, and write the folder `out`. Run again after an interruption, it picks up its jobs."""
    if dataset.modality != "image":
        raise DataError("only images can be verified")
    if train is not None and (train.labels is None or dataset.labels is None):
        raise DataError("ACR_LE needs labels, both in --train and in the images to verify")
    for encoder in encoders:
        if options.verifier not in (None, *encoder.verifiers):
            offered = ", ".join(encoder.verifiers)
            raise ReaasError(f"{encoder.name} offers {offered}, and not {options.verifier!r}")
    for note in overlap_notes(train, dataset, session.progress) if train else ():
        session.progress.say(note)
    out.mkdir(parents=True, exist_ok=True)
    with session:
        audits = [audit_encoder(session, dataset, encoder, train, options) for encoder in encoders]
        summary = audits[0].figures | {"encoders": [audit.figures for audit in audits]}
        (out / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")
        write_csv(out / "results.csv", COLUMNS, (row for audit in audits for row in audit.rows()))
        lines = [json.dumps(found) + "\n" for audit in audits for found in audit.counterexamples()]
        (out / "counterexamples.jsonl").write_text("".join(lines))
        write_report(out / "report.html", audits, options)
    return audits
