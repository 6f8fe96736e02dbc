"""`reaas stress`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from reaas.cli.certify import DryRun
from reaas.cli.common import connect
from reaas.cli.table_flags import reads_tables
from reaas.cli.tables import print_listing, print_table
from reaas.errors import ReaasError

_ENDINGS = ("right", "declined", "wrong")


@reads_tables("test")
def stress(
    folder: Annotated[Path, Argument(metavar="DIR", help="The --out of `reaas certify`.")],
    test: Annotated[str, Option(metavar="DATA", help="Labelled inputs to change.")],
    limit: Annotated[int, Option(metavar="N", min=1, help="Take a sample of N inputs.")] = 100,
    seed: Annotated[int, Option(min=0, help="For the sample and the changes.")] = 0,
    dry_run: DryRun = False,
) -> None:
    """Try everyday changes on a classifier, and add what they do to its report."""
    client = connect()
    from reaas.certification.stress.run import Stress

    trial = Stress(client, folder, test, limit, seed)
    trial.request.announce(client.progress)
    if dry_run:
        plan = trial.plan()
        print_table(
            [
                ("Sample", trial.sample.contents()),
                ("Queries", f"about {plan.expected_queries:,}, at most {plan.queries:,}"),
                ("Compute", f"about {plan.compute_seconds:,.1f} s"),
            ]
        )
        plan.check_quota()
        return
    found, queries = trial.run()
    print_listing(
        ["change", "strength", *_ENDINGS, "covered by a proof"],
        (
            [tried.change.name, f"{tried.strength:g}", *map(tried.total, _ENDINGS), tried.covered]
            for tried in found
        ),
    )
    client.progress.say(f"Tested, not proven. {queries:,} queries; saved in {folder}")
    if broken := [(tried, name) for tried in found for name in tried.broken]:
        tried, name = broken[0]
        raise ReaasError(
            f"A CERTIFICATE FAILED: input {name!r} got another label under {tried.change.name} "
            f"{tried.strength:g}, which is inside its certified radius ({len(broken):,} such "
            "in all). Do not rely on this classifier, and tell the provider."
        )
