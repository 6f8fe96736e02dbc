"""`reaas train`: the service runs `reaas certify`, so this machine needs no torch."""

from typing import Annotated, Any

from typer import Argument, Option

from reaas.certification.methods import edits
from reaas.certification.options import SERVICE_FLAGS, CertifyOptions
from reaas.cli.certify import FLAG_WORDS, DryRun, Out, print_summary
from reaas.cli.common import Overwrite, connect, fail_gate
from reaas.cli.flags import with_flags
from reaas.cli.table_flags import reads_tables
from reaas.cli.tables import print_table
from reaas.errors import ReaasError, RequirementMissed


@reads_tables("data", "test")
@with_flags({"": CertifyOptions, "edits": edits.Options}, only=SERVICE_FLAGS, **FLAG_WORDS)
def train(
    data: Annotated[str, Argument(help="Labelled inputs: a folder or zip, an .npz, a CSV.")],
    classifier: Annotated[str, Option(metavar="NAME", help="The name to host it under.")],
    test: Annotated[
        str | None, Option(metavar="DATA", help="The inputs to certify; else some are held out.")
    ] = None,
    out: Out = None,
    overwrite: Overwrite = False,
    dry_run: DryRun = False,
    **flags: Any,
) -> None:
    """Have the service train, certify and host a classifier. The provider sees your labels."""
    if out is None and not dry_run:
        raise ReaasError("give a folder for the results with --out")
    client = connect()
    if out is None or dry_run:
        bill = client.train(classifier, data, test, dry_run=True, **flags)
        for line in (*bill["remarks"], *bill["notes"]):
            client.progress.say(line)
        _print_bill(bill)
        if not bill["fits_quota"]:
            raise ReaasError("this is more than this month's quota has left")
        return
    try:
        summary = client.train(classifier, data, test, out=out, overwrite=overwrite, **flags)
    except RequirementMissed as missed:
        print_summary(missed.summary, out)
        fail_gate(f"{missed}; nothing is hosted")
    client.progress.say(f"Hosted as {classifier}, version {summary['classifier_digest']}")
    print_summary(summary, out)


def _print_bill(bill: dict[str, Any]) -> None:
    encoders = dict.fromkeys(candidate["encoder"] for candidate in bill["candidates"])
    print_table(
        [
            ("Encoder", ", ".join(encoders)),
            ("Inputs", f"{bill['training_count']:,} to train, {bill['test_count']:,} to test"),
            ("Queries", f"about {bill['expected_queries']:,}, at most {bill['queries']:,}"),
            ("Compute", f"about {bill['compute_seconds']:,.1f} s, and the fitting"),
        ]
    )
