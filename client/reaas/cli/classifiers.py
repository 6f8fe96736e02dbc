"""`reaas classifiers`, `predict` and `check`. None of them loads torch."""

import json
import math
import sys
import warnings
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from reaas.certification.options import CertifyOptions, parse_radius
from reaas.certification.requirements import (
    check_requirements,
    parse_requirements,
)
from reaas.cli.common import AsJson, Overwrite, connect, fail_gate
from reaas.cli.flags import with_flags
from reaas.cli.table_flags import read_data, reads_tables
from reaas.cli.tables import figure_rows, print_listing, print_table
from reaas.errors import ReaasError, RequirementMissed, missed_requirements, refuse_to_replace
from reaas.progress import printable
from reaas.report.radius_text import ceiled, floored

if TYPE_CHECKING:
    from reaas.data import Dataset
    from reaas.sdk.client import Client
    from reaas.sdk.predictions import Prediction, Predictions

_ROWS_BESIDE_A_FILE, _FAULTS_SHOWN = 100, 20
_LINE_WIDTH = 88
_NOT_SHOWN = (
    "The client chose these inputs and stated their labels. No signature shows that the labels are "
    "true, or that the inputs are a fair sample which the classifier was not trained on."
)
app = Typer(help="Host heads on the service, for `reaas predict`.", no_args_is_help=True)


@app.command()
def add(
    name: str,
    folder: Annotated[Path, Argument(metavar="DIR", help="The --out of `reaas certify`.")],
) -> None:
    """Send a head to the provider. Under a name that is in use, it becomes the new version."""
    hosted = connect().add_classifier(name, folder)
    print(f"Hosted as {hosted.name}, version {hosted.digest}")


@app.command("list")
def list_classifiers(as_json: AsJson = False) -> None:
    """List the current version of each."""
    found = connect().classifiers()
    if as_json:
        print(json.dumps([hosted.model_dump(mode="json") for hosted in found], indent=2))
        return
    names = ["name", "encoder", "certifier", "threat", "guard", "classes", "versions", "digest"]
    rows = [
        (
            *(hosted.name, hosted.encoder, hosted.certifier, hosted.threat, hosted.guard),
            *(len(hosted.classes), len(hosted.versions), hosted.digest),
        )
        for hosted in found
    ]
    print_listing(names, rows)


@app.command()
def delete(name: Annotated[str, Argument(help="A name, or one version's digest.")]) -> None:
    """Remove a classifier. Its certificates stay valid, and jobs already accepted finish."""
    connect().delete_classifier(name)
    print(f"Deleted {name}")


@reads_tables("data")
@with_flags({"": CertifyOptions}, only=["require"])
def predict(
    data: Annotated[str, Argument(help="An image, a folder or zip of them, an .npz, a CSV.")],
    classifier: Annotated[str, Option(metavar="NAME", help="A name, or one version's digest.")],
    radius: Annotated[
        str | None, Option(metavar="R", help="The radius that you need; noise stops drawing there.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="For the certificates. Labels are sent too, and give a report."),
    ] = None,
    max_draws: Annotated[int | None, Option(metavar="N", help="For noise: per image.")] = None,
    method: Annotated[str | None, Option(help="Of F2IPerturb; see `reaas encoders`.")] = None,
    no_labels: Annotated[
        bool, Option("--no-labels", help="Keep the data's labels to yourself, and get no report.")
    ] = False,
    overwrite: Overwrite = False,
    **flags: Any,
) -> None:
    """Get a label, a radius and a signed certificate for every input, from a hosted classifier."""
    from reaas.certification.evidence import rows_of, signed_report
    from reaas.certification.outcome import SUMMARY_FILE
    from reaas.certification.report import REPORT_FILE
    from reaas.data import open_dataset
    from reaas.sdk.checking import check_folder
    from reaas.sdk.predictions import CERTIFICATES_FILE, RESULTS_FILE
    from reaas.sdk.signatures import PublicKeys

    needed = None if radius is None else parse_radius("radius", radius)
    requirements = parse_requirements(flags["require"])
    if out and (out / RESULTS_FILE).exists() and not (out / CERTIFICATES_FILE).exists():
        raise ReaasError(f"{out} holds the {RESULTS_FILE} of another command; choose another --out")
    resume = out and out / "predict"
    if out:
        refuse_to_replace(out, overwrite, resume)
    client = connect()
    dataset = open_dataset(data, progress=client.progress)
    wants_figures = (out or requirements) and not no_labels
    labels = _labels_to_state(client, classifier, dataset) if wants_figures else None
    check_requirements(requirements, labels)
    asked = {"radius": needed, "max_draws": max_draws, "method": method, "stated_labels": labels}
    with warnings.catch_warnings(action="ignore"):  # the failures are named below
        found = client.predict(classifier, dataset, resume=resume, **asked)
    if out:
        found.save_folder(out, keys := client.signing_keys())
        for name in (SUMMARY_FILE, REPORT_FILE):  # of the run that is being replaced
            (out / name).unlink(missing_ok=True)
        for fault in check_folder(out, PublicKeys(keys)).faults[:1]:
            client.progress.say(f"Warning: `reaas check` will refuse this folder, for {fault}")
    _print_answers(found, radius, needed, _ROWS_BESIDE_A_FILE if out else None)
    for line in found.failures():
        client.progress.say(f"Not answered: {line}")
    client.progress.say(f"{found.queries:,} queries" + (f"; saved in {out}" if out else ""))
    if labels is not None:
        report = signed_report(rows_of(found, labels), requirements)
        for warning in report.summary["warnings"]:
            client.progress.say(warning)
        rows = figure_rows(report.summary)
        if out:
            report.save(out)
            rows.append(("Report", str((out / REPORT_FILE).resolve())))
        print()
        print_table(rows)
        if missed_requirements(report.summary):
            fail_gate(str(RequirementMissed(report.summary)))


def _labels_to_state(client: "Client", classifier: str, data: "Dataset") -> list[str] | None:
    """Folders and columns that name none of the classifier's classes are not its labels."""
    from reaas.data.labels import without_hidden_labels

    if data.labels is None:
        if data.label_error:
            client.progress.say(f"No labels, and so no report: {data.label_error}")
        return None
    classes = client.classifier(classifier).classes
    labels = without_hidden_labels(data, classes)[0].labels
    if labels is None or set(classes).isdisjoint(labels):
        client.progress.say(f"No label is a class of {classifier}, so none is stated or reported.")
        return None
    client.progress.say("The labels are sent too, to be signed; --no-labels keeps them here.")
    return labels


def _print_answers(
    found: "Predictions", radius: str | None, needed: float | None, most: int | None
) -> None:
    shown = [found[i] for i in range(len(found))[:most]]
    names = [
        "id",
        "label",
        "radius",
        *([f"holds at {radius}"] if needed else []),
        "guess",
        "confidence",
    ]
    print_listing(names, (_row(answer, needed) for answer in shown))
    if len(shown) < len(found):
        print(f"and {len(found) - len(shown):,} more")


@reads_tables("inputs")
def check(
    folder: Annotated[
        Path,
        Argument(metavar="PATH", help="The --out of `reaas predict`, a certificate, or a .jsonl."),
    ],
    keys: Annotated[Path, Option(metavar="FILE", help="The provider's /.well-known/jwks.json.")],
    inputs: Annotated[
        str | None,
        Option(metavar="DATA", help="Also check that these inputs and labels are signed."),
    ] = None,
    page: Annotated[
        Path | None,
        Option("--report", metavar="FILE.html", help="Write a report, and ignore the folder's."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Check, offline, that every row is what the provider signed, and work the figures out."""
    from reaas.certification.digests import count_repeats
    from reaas.certification.evidence import checked_report
    from reaas.certification.report import REPORT_FILE
    from reaas.sdk.checking import check_file, check_folder, read_keys

    if page:
        refuse_to_replace(page, overwrite)
    trusted = read_keys(keys, folder)
    checked = check_file if folder.is_file() else check_folder
    found = checked(folder, trusted, None if inputs is None else read_data(inputs))
    claims, report, faults = list(found.claims.values()), None, found.faults
    if not faults:
        report, faults = checked_report(folder, claims, with_page=page is None)
    if faults:
        for fault in faults[:_FAULTS_SHOWN]:
            print(printable(fault), file=sys.stderr)
        count = len(faults)
        raise ReaasError(f"{folder} does not pass: {count:,} fault{'s' if count > 1 else ''}")
    signed = datetime.fromtimestamp(max(row["iat"] for row in claims), UTC)
    chance = max(row["failure_probability"] for row in claims)
    name = claims[0].get("classifier")
    whole = "none missing" if found.is_a_run else "all of one job; other jobs may be left out"
    rows = [("Rows", f"{len(claims):,}, all signed, in their order, and {whole}")]
    if found.is_alone:
        rows = [
            ("Rows", "1, signed; it may have been picked from many"),
            ("Label", claims[0]["label"] or "none: the classifier declined"),
            ("Radius", floored(claims[0]["radius"], 4)),
        ]
        rows += [("Stated label", claims[0]["stated_label"])] if report else []
    if repeats := count_repeats(row["input_sha256"] for row in claims):
        rows.append(("Repeats", f"{repeats:,} of them; a repeated input is no further evidence"))
    if page and (folder / REPORT_FILE).exists():
        rows.append((REPORT_FILE, f"not checked: read {page} instead"))
    print_table(
        [
            *rows,
            ("Inputs", "not checked: add --inputs" if inputs is None else "all are as signed"),
            ("Classifier", claims[0]["classifier_digest"] + (f" ({name})" if name else "")),
            ("Encoder", f"{claims[0]['encoder_digest']} ({claims[0]['encoder']})"),
            *_setting_rows(claims),
            ("Signed", f"{signed:%Y-%m-%d %H:%M} UTC"),
            ("Chance of failure", f"at most {ceiled(chance)} per radius" if chance else "none"),
        ]
    )
    print(f"\n{fill(_promise(claims), _LINE_WIDTH)}")
    if report and not found.is_alone:
        print("\nWorked out again from the certificates:")
        test_data = ("Test data", report.summary["data"]["test_digest"])
        print_table([*figure_rows(report.summary), test_data])
        print(f"\n{fill(_NOT_SHOWN, _LINE_WIDTH)}")
    if page:
        if report is None:
            raise ReaasError("no label is signed, so there is no report to write")
        report.save_page(page)


def _setting_rows(claims: list[dict[str, Any]]) -> Iterator[tuple[str, str]]:
    """What the radii depend on, as far as it is signed."""
    yield "Threat", claims[0]["threat"]
    shapes = {(row["width"], row["height"], row["channels"]) for row in claims if "width" in row}
    if by_size := ["{} x {} x {}".format(*shape) for shape in sorted(shapes, key=math.prod)]:
        yield "Image size", by_size[0] if len(by_size) == 1 else f"{by_size[0]} to {by_size[-1]}"
    for name in ("requested_radius", "sigma", "precision", "tokeniser", "guard"):
        if name in claims[-1]:
            yield name.replace("_", " ").capitalize(), str(claims[-1][name])


def _promise(claims: list[dict[str, Any]]) -> str:
    from reaas.certification.evidence import threat_of

    threat, unknown = threat_of(claims[0]), ""
    if "unknown" in claims[0]:
        unknown = " A changed input may also be declined as unknown, but never gets another label."
    return (
        f"{threat.in_words(claims)}{unknown} That makes a label stable. It does not make it right."
    )


def _row(prediction: "Prediction", needed: float | None) -> list[object]:
    import numpy as np

    from reaas.certification.threats import THREATS

    if prediction.radius is None or prediction.threat is None:
        return [prediction.id, "(failed)", None, *([False] if needed else []), None, None]
    threat, label = THREATS[prediction.threat], prediction.label
    radius = threat.amount(prediction.radius) if threat.whole else floored(prediction.radius, 4)
    holds = [bool(threat.covers(np.array(prediction.radius), needed))] if needed else []
    label = f"({prediction.declined})" if label is None else label
    return [prediction.id, label, radius, *holds, prediction.guess, prediction.confidence]
