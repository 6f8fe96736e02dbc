"""The summary and report of signed predictions. Both follow from the certificates alone.

`reaas predict` writes them, and `reaas check` makes them again and looks for a difference. Only the
client's version and requirements are taken from the folder.
"""

import json
import math
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import reaas
from reaas.certification.digests import data_digest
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


def signed_outcome(rows: Sequence[Claims]) -> Outcome:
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
    test_digest = data_digest(outcome.input_digests, outcome.test.labels)
    copies = len(signed) - len({row["input_sha256"] for row in signed})
    summary = summarise(outcome, radius, requirements=requirements) | {
        "data": dict.fromkeys(_UNSIGNED_OF_THE_DATA) | {"test_digest": test_digest},
        "resize": None,
        "head_settings": {name: first[name] for name in _SETTINGS if name in first},
        **{name: first.get(name) for name in ("tokeniser", "guard", "certifier", "method")},
        **{name: first[name] for name in ("encoder", "encoder_digest", "classifier_digest")},
        "hosted_as": first.get("classifier"),
        "signed_at": signed_at.isoformat(),
        "client_version": client_version,
        "warnings": [f"{copies:,} of the inputs repeat another, and count again."]
        if copies
        else [],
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
        page = (folder / REPORT_FILE).read_text(encoding="utf-8", errors="replace")
        if page.splitlines() != report.page().splitlines():
            faults.append(
                f"{REPORT_FILE}: it is not the page that the certificates give. It was changed, or "
                "another release wrote it; --report FILE.html gives you a true one in its place"
            )
    return report, faults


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
