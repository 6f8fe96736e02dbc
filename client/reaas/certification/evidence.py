"""The summary and report of signed predictions. Both follow from the certificates alone.

`reaas predict` writes them, and `reaas check` makes them again and looks for a difference. Only the
client's version and requirements are taken from the folder.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import zip_longest
from pathlib import Path
from typing import Any

import reaas
from reaas.certification.digests import count_repeats, data_digest
from reaas.certification.outcome import SUMMARY_FILE, Outcome, without_inputs
from reaas.certification.report import REPORT_FILE, Report
from reaas.certification.requirements import Requirement, check_requirements, parse_requirements
from reaas.certification.summary import summarise
from reaas.certification.threats import THREATS, Threat
from reaas.errors import OptionError, ReaasError
from reaas.report.page import time_text
from reaas.sdk.checking import Claims
from reaas.sdk.predictions import Predictions
from reaas.sdk.results import Results

_SETTINGS = ("sigma", "precision", "tokeniser", "unknown", "guard")
_UNSIGNED_OF_THE_DATA = ("train", "test", "split", "seed", "train_digest")
_VERSION = re.compile(r"\d[\w.+]{0,20}", re.ASCII)
_CONTESTED = "a copy of it has another label, so no answer can be right"
_ROUNDING = 1e-9  # another scipy may find an interval's end this far away


def threat_of(claims: Claims) -> Threat:
    if claims["threat"] not in THREATS:
        raise ReaasError("this release cannot say what that threat means; upgrade the client")
    return THREATS[claims["threat"]]


def rows_of(found: Predictions, labels: Sequence[str]) -> list[Claims]:
    """Each certificate's claims. An input that failed has none, and is a row with its `error`."""
    return [
        claims or {"input_id": answer.id, "error": answer.error, "stated_label": label}
        for claims, answer, label in zip(found.claims(), found, labels, strict=True)
    ]


def _counted_once(rows: Sequence[Claims]) -> list[Claims]:
    """The worst try of each input under each of its labels, so that no copy raises a figure.

    An input with several labels is right under none: else a copy could turn a miss into a hit.
    """
    tries: dict[tuple[str | int, str | None], list[Claims]] = {}
    for place, row in enumerate(rows):
        tries.setdefault((row.get("input_sha256", place), row.get("stated_label")), []).append(row)
    label_counts = Counter(digest for digest, _ in tries)
    counted = []
    for (digest, _), own in tries.items():
        worst = min(own, key=lambda row: (_is_right(row), row.get("radius")))
        is_contested = label_counts[digest] > 1 and _is_right(worst)
        counted.append(worst | {"label": None, "error": _CONTESTED} if is_contested else worst)
    return counted


def _is_right(row: Claims) -> bool:
    return row.get("label") is not None and row["label"] == row.get("stated_label")


def signed_outcome(every_row: Sequence[Claims]) -> Outcome:
    rows = _counted_once(every_row)
    signed = [row for row in rows if "error" not in row]
    first, ids = signed[0], [row["input_id"] for row in rows]
    answers = Results(ids, [{} if "error" in row else {**row} for row in rows])
    answers.errors = {place: row["error"] for place, row in enumerate(rows) if "error" in row}
    for values in answers.values:
        if "channels" in values:
            size = values["width"] * values["height"] * values["channels"]
            values["radius_linf"] = values["radius"] / math.sqrt(size)
    threat = threat_of(first)
    is_image = "width" in first or "text" not in threat.modalities
    labels = [row["stated_label"] for row in rows] if "stated_label" in first else None
    return Outcome(
        threat,
        without_inputs(ids, labels, "image" if is_image else "text"),
        [row.get("label") for row in rows],
        answers,
        max(row["failure_probability"] for row in signed),
        stopped_at=first.get("requested_radius") if first["certifier"] == "noise" else None,
        input_digests=[row.get("input_sha256", "") for row in rows],
    )


def signed_report(
    rows: Sequence[Claims],
    requirements: Sequence[Requirement] = (),
    client_version: str = reaas.__version__,
) -> Report:
    outcome, signed = signed_outcome(rows), [row for row in rows if "error" not in row]
    first, radius = signed[0], signed[0].get("requested_radius")
    check_requirements(requirements, outcome.test.labels)
    signed_at = datetime.fromtimestamp(max(row["iat"] for row in signed), UTC)
    labels = outcome.test.labels and [row["stated_label"] for row in rows]
    digests = [row.get("input_sha256", "") for row in rows]
    test_digest, repeats = data_digest(digests, labels), count_repeats(digests)
    warning = (
        f"Of the {len(rows):,} rows, {repeats:,} repeated an earlier {outcome.test.modality}. "
        "Each counts once, or, where its copies' labels differ, as wrong under each label."
    )
    summary = summarise(outcome, radius, requirements=requirements) | {
        "data": dict.fromkeys(_UNSIGNED_OF_THE_DATA) | {"test_digest": test_digest},
        "resize": None,
        "head_settings": {name: first[name] for name in _SETTINGS if name in first},
        **{name: first.get(name) for name in ("tokeniser", "guard", "certifier", "method")},
        **{name: first[name] for name in ("encoder", "encoder_digest", "classifier_digest")},
        "hosted_as": first.get("classifier"),
        "signed_at": signed_at.isoformat(),
        "client_version": client_version,
        "repeats": repeats,
        "warnings": [warning] if repeats else [],
    }
    return Report.of(outcome, summary, outcome.marks(radius=radius), date=time_text(signed_at))


def checked_report(
    folder: Path, rows: Sequence[Claims], *, with_page: bool = True
) -> tuple[Report | None, list[str]]:
    """The report that these certificates give, and where the folder's own files say otherwise.

    A folder may lack those files, for then it claims nothing. Without labels there is no report.
    """
    names = (SUMMARY_FILE, REPORT_FILE) if with_page else (SUMMARY_FILE,)
    present = [name for name in names if (folder / name).exists()]
    if "stated_label" not in rows[0]:
        return None, [f"{name}: no label is signed, so nothing bears it out" for name in present]
    if SUMMARY_FILE not in present:
        report, faults = signed_report(rows), []
    else:
        try:
            report = _as_asked(rows, stored := _read_summary(folder))
        except (LookupError, OptionError, RecursionError, TypeError, ValueError):
            return None, [f"{SUMMARY_FILE}: it is not as `reaas predict` wrote it"]
        faults = [*_differences(stored, report.summary, f"{SUMMARY_FILE}: ")]
    if REPORT_FILE in present and not faults:
        faults += _page_faults(folder / REPORT_FILE, report)
    return report, faults


def _page_faults(path: Path, report: Report) -> Iterator[str]:
    """The whole page is compared: one more sentence, or one rule of style, could hide a figure."""
    stored = path.read_text(encoding="utf-8", errors="replace").splitlines()
    pairs = enumerate(zip_longest(stored, report.page().splitlines()), start=1)
    if line := next((number for number, (own, true) in pairs if own != true), None):
        cause = "It was changed"
        if (writer := report.summary["client_version"]) != reaas.__version__:
            cause += f", or reaas {writer} worded it otherwise than this {reaas.__version__} does"
        yield (
            f"{REPORT_FILE}: from line {line:,}, it is not the page that the certificates give. "
            f"{cause}. The other files pass: add --report FILE.html, and read that page instead"
        )


def _as_asked(rows: Sequence[Claims], stored: dict[str, Any]) -> Report:
    required = [f"{entry['figure']}={entry['least']}" for entry in stored["requirements"]]
    if not _VERSION.fullmatch(stored["client_version"]):  # the page shows it
        raise ValueError("no version")
    return signed_report(rows, parse_requirements(required), stored["client_version"])


def _read_summary(folder: Path) -> dict[str, Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(fields := dict(pairs)) < len(pairs):  # a reader may see the one that is not checked
            raise ValueError("a field is there twice")
        return fields

    return json.loads((folder / SUMMARY_FILE).read_bytes(), object_pairs_hook=without_repeats)


def _differences(stored: Any, true: Any, place: str) -> Iterator[str]:
    if isinstance(stored, list) and isinstance(true, list):
        stored, true = dict(enumerate(stored)), dict(enumerate(true))
    if isinstance(stored, dict) and isinstance(true, dict):
        for name in stored | true:
            if name not in true or name not in stored:
                yield f"{place}{name} is {'missing' if name in true else 'not in the certificates'}"
            else:
                yield from _differences(stored[name], true[name], f"{place}{name}.")
    elif stored != true and not _is_rounding(stored, true):
        yield f"{place[:-1]} is {stored!r:.80}, and the certificates give {true!r:.80}"


def _is_rounding(stored: Any, true: Any) -> bool:
    return isinstance(stored, float) and isinstance(true, float) and abs(stored - true) < _ROUNDING
