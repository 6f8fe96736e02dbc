"""The report of `reaas certify`."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from reaas import schemas
from reaas.certification.outcome import Outcome, radius_name
from reaas.certification.request import Request
from reaas.client import Client
from reaas.report.charts import Chart, number_axis, share_axis
from reaas.report.page import thumbnail, write_page

_IMAGES_SHOWN, _TEXTS_SHOWN = 8, 3
_CURVE_STEPS = 400
_DOTS_SHOWN = 1000
_WORDS_SHOWN = 90


def write_report(
    path: Path,
    client: Client,
    request: Request,
    encoder: schemas.Encoder,
    outcome: Outcome,
    summary: dict[str, Any],
) -> None:
    radii = sorted(request.options.radii or outcome.usual_radii())
    least, most = _extremes(outcome)
    write_page(
        path,
        "certification.html",
        summary=summary,
        encoder=encoder,
        notes=request.notes,
        is_text=outcome.is_text,
        labelled=outcome.test.labels is not None,
        date=datetime.now(UTC).date().isoformat(),
        answered=float(outcome.counted.mean()),
        mean_radius=float(outcome.counted_radii.mean()),
        marks=[(r, radius_name(r), float(outcome.certified(r).mean())) for r in radii],
        curve=_curve(outcome, radii),
        classes=_classes(outcome, radii),
        sizes=_sizes(outcome),
        levels_a_unit=_levels_a_unit(outcome),
        attack=_attack(outcome) if request.options.attack else None,
        least=_samples(client, encoder, outcome, least),
        most=_samples(client, encoder, outcome, most),
        failures=outcome.answers.failures(),
    )


def _curve(outcome: Outcome, radii: Sequence[float]) -> dict[str, Any]:
    largest = max(float(np.quantile(outcome.counted_radii, 0.99)), *radii, 0)
    title = "Words replaced" if outcome.is_text else "Size of the change (L2, pixels in [0, 1])"
    across = number_axis(title, largest, whole=outcome.is_text)
    chart = Chart(across, share_axis("Certified accuracy" if outcome.test.labels else "Certified"))
    steps = np.linspace(0, across.top, _CURVE_STEPS + 1)
    steps = np.unique(np.ceil(steps)) if outcome.is_text else steps
    shares = [float(outcome.certified(step).mean()) for step in steps]
    return {"chart": chart, "pairs": list(zip(steps.tolist(), shares, strict=True))}


def _classes(outcome: Outcome, radii: Sequence[float]) -> list[dict[str, Any]]:
    members = defaultdict(list)
    for position, name in enumerate(outcome.test.labels or outcome.predictions):
        if name is not None:
            members[name].append(position)
    certified, counted_radii = [outcome.certified(r) for r in radii], outcome.counted_radii
    return [
        {
            "name": name,
            "count": len(rows),
            "accuracy": outcome.counted[rows].mean(),
            "certified": [each[rows].mean() for each in certified],
            "acr": counted_radii[rows].mean(),
        }
        for name, rows in sorted(members.items(), key=lambda item: _numbers_in_order(item[0]))
    ]


def _numbers_in_order(name: str) -> tuple[bool, int, str]:
    return not name.isdecimal(), len(name) * name.isdecimal(), name.casefold()


def _sizes(outcome: Outcome) -> list[tuple[tuple[int, int], int]]:
    sized = (values for values in outcome.answers.values if values.get("width"))
    return Counter((values["width"], values["height"]) for values in sized).most_common()


def _levels_a_unit(outcome: Outcome) -> float | None:
    """How many of 255 levels every value of the median image moves, for one unit of L2."""
    linf = outcome.answers.column("radius_linf")
    ratios = linf[linf > 0] / outcome.radii[linf > 0]
    return 255 * float(np.median(ratios)) if len(ratios) else None


def _attack(outcome: Outcome) -> dict[str, Any]:
    attacked = outcome.answers.column("attack_radius")
    rows = np.flatnonzero(attacked > 0)
    largest = float(attacked[rows].max(initial=0))
    chart = Chart(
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


def _extremes(outcome: Outcome) -> tuple[list[int], list[int]]:
    ranked = sorted(np.flatnonzero(outcome.counted).tolist(), key=lambda i: outcome.radii[i])
    shown = min(_TEXTS_SHOWN if outcome.is_text else _IMAGES_SHOWN, (len(ranked) + 1) // 2)
    return ranked[:shown], ranked[shown:][::-1][:shown]


def _samples(
    client: Client, encoder: schemas.Encoder, outcome: Outcome, positions: list[int]
) -> list[dict[str, Any]]:
    samples = {}
    for position, raw in zip(sorted(positions), outcome.test.select(positions), strict=True):
        samples[position] = {
            "id": outcome.test.ids[position],
            "prediction": outcome.predictions[position],
            "radius": outcome.radii[position],
            "values": outcome.answers.values[position],
            "shown": _marked(client, encoder, raw) if isinstance(raw, str) else thumbnail(raw),
        }
    return [samples[position] for position in positions]


def _marked(client: Client, encoder: schemas.Encoder, text: str) -> list[tuple[str, list[str]]]:
    """Cut the start of a text into pieces, each with the synonyms that may replace it."""
    words = client.synonyms(text, encoder=encoder.digest).data
    pieces: list[tuple[str, list[str]]] = []
    done = 0
    for word in words[:_WORDS_SHOWN]:
        pieces += [(text[done : word.start], []), (text[word.start : word.end], word.synonyms)]
        done = word.end
    is_cut = len(words) > _WORDS_SHOWN or len(text) - done > 200
    return [*pieces, (" …" if is_cut else text[done:], [])]
