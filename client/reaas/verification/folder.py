"""`reaas verify`'s run: an audit of each encoder, and the folder of their results."""

import json
from collections.abc import Sequence
from pathlib import Path

from reaas import schemas
from reaas.data import Dataset
from reaas.data.overlap import overlap_notes
from reaas.errors import DataError, ReaasError
from reaas.sdk.results import write_csv
from reaas.sdk.session import Session
from reaas.verification.audit import COLUMNS, Audit, AuditOptions, audit_encoder
from reaas.verification.report import write_report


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
        audits = [audit_encoder(session, dataset, it, train, options) for it in encoders]
        summary = audits[0].figures | {"encoders": [audit.figures for audit in audits]}
        (out / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")
        write_csv(out / "results.csv", COLUMNS, (row for audit in audits for row in audit.rows()))
        lines = [json.dumps(it) + "\n" for audit in audits for it in audit.counterexamples()]
        (out / "counterexamples.jsonl").write_text("".join(lines))
        write_report(out / "report.html", audits, options)
    return audits
