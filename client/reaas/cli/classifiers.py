"""`reaas classifiers`, `predict` and `check`. None of them loads torch."""

import json
import sys
import warnings
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from reaas.cli.common import AsJson, Overwrite, connect, parse_radius
from reaas.cli.table_flags import reads_tables
from reaas.cli.tables import print_listing, print_table
from reaas.errors import ReaasError, refuse_to_replace
from reaas.progress import Progress, printable
from reaas.report.radius_text import ceiled, floored

app = Typer(help="Host heads on the service, for `reaas predict`.", no_args_is_help=True)
if TYPE_CHECKING:
    from reaas.sdk.predictions import Prediction

_ROWS_BESIDE_A_FILE, _FAULTS_SHOWN = 100, 20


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
    names = ["name", "encoder", "certifier", "threat", "classes", "versions", "digest"]
    rows = [
        (
            *(hosted.name, hosted.encoder, hosted.certifier, hosted.threat),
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
def predict(
    data: Annotated[str, Argument(help="An image, a folder or zip of them, an .npz, a CSV.")],
    classifier: Annotated[str, Option(metavar="NAME", help="A name, or one version's digest.")],
    radius: Annotated[
        str | None, Option(metavar="R", help="The radius that you need; noise stops drawing there.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="For results.csv and its certificates.")
    ] = None,
    max_draws: Annotated[int | None, Option(metavar="N", help="For noise: per image.")] = None,
    method: Annotated[str | None, Option(help="Of F2IPerturb; see `reaas encoders`.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Get a label, a radius and a signed certificate for every input, from a hosted classifier."""
    from reaas.data import open_dataset
    from reaas.sdk.predictions import CERTIFICATES_FILE, RESULTS_FILE

    needed = None if radius is None else parse_radius("--radius", radius)
    if out and (out / RESULTS_FILE).exists() and not (out / CERTIFICATES_FILE).exists():
        raise ReaasError(f"{out} holds the {RESULTS_FILE} of another command; choose another --out")
    resume = out and out / "predict"
    if out:
        refuse_to_replace(out, overwrite, resume)
    client = connect()
    dataset = open_dataset(data, progress=client.progress)
    with warnings.catch_warnings(action="ignore"):  # the failures are named below
        found = client.predict(
            classifier, dataset, radius=needed, max_draws=max_draws, method=method, resume=resume
        )
    if out:
        found.save_folder(out, client.signing_keys())
    shown = [found[i] for i in range(len(found))[: _ROWS_BESIDE_A_FILE if out else None]]
    names = ["id", "label", "radius", *([f"holds at {radius}"] if needed else [])]
    print_listing(names, (_row(answer, needed) for answer in shown))
    if len(shown) < len(found):
        print(f"and {len(found) - len(shown):,} more")
    for line in found.failures():
        client.progress.say(f"Not answered: {line}")
    client.progress.say(f"{found.queries:,} queries" + (f"; saved in {out}" if out else ""))


@reads_tables("inputs")
def check(
    folder: Annotated[Path, Argument(metavar="DIR", help="The --out of `reaas predict`.")],
    keys: Annotated[Path, Option(metavar="FILE", help="The provider's /.well-known/jwks.json.")],
    inputs: Annotated[
        str | None, Option(metavar="DATA", help="Also check that these are the inputs signed.")
    ] = None,
) -> None:
    """Check, offline, that every row is what the provider signed."""
    from reaas.data import open_dataset
    from reaas.sdk.checking import check_folder, read_keys

    progress = Progress(shown=True)
    found = check_folder(folder, read_keys(keys), None if inputs is None else open_dataset(inputs))
    if found.faults:
        for fault in found.faults[:_FAULTS_SHOWN]:
            print(printable(fault), file=sys.stderr)
        count = len(found.faults)
        raise ReaasError(f"{folder} does not pass: {count:,} fault{'s' if count > 1 else ''}")
    claims = list(found.claims.values())
    signed = datetime.fromtimestamp(max(row["iat"] for row in claims), UTC)
    chance = max(row["failure_probability"] for row in claims)
    print_table(
        [
            ("Rows", f"{len(claims):,}, all signed, in their order, and none missing"),
            ("Inputs", "not checked: add --inputs" if inputs is None else "all are as signed"),
            ("Classifier", claims[0]["classifier_digest"]),
            ("Encoder", f"{claims[0]['encoder_digest']} ({claims[0]['encoder']})"),
            ("Signed", f"{signed:%Y-%m-%d %H:%M} UTC"),
            ("Chance of failure", f"at most {ceiled(chance)} per radius" if chance else "none"),
        ]
    )
    if keys.resolve().is_relative_to(folder.resolve()):
        progress.say(
            "Warning: these keys came with the results, so whoever made the folder could have made "
            "both. Get jwks.json from the provider yourself."
        )


def _row(prediction: "Prediction", needed: float | None) -> list[object]:
    import numpy as np

    from reaas.certification.threats import THREATS

    if prediction.radius is None or prediction.threat is None:
        return [prediction.id, "(failed)", None, *([False] if needed else [])]
    threat, label = THREATS[prediction.threat], prediction.label
    radius = f"{prediction.radius}{threat.unit}" if threat.whole else floored(prediction.radius, 4)
    holds = [bool(threat.covers(np.array(prediction.radius), needed))] if needed else []
    return [prediction.id, "(abstains)" if label is None else label, radius, *holds]
