"""`reaas jobs`."""

import json
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from reaas.cli.common import AsJson, connect
from reaas.cli.features import save_results
from reaas.cli.tables import print_listing

app = typer.Typer(help="List, show, cancel and download jobs.", no_args_is_help=True)

JobIds = Annotated[list[str], typer.Argument(metavar="JOB...")]


@app.command("list")
def list_jobs(
    status: Annotated[
        str | None, typer.Option(help="queued, running, succeeded, failed or cancelled.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1)] = 20,
    as_json: AsJson = False,
) -> None:
    """List the newest jobs."""
    jobs = list(islice(connect().jobs(status), limit))
    if as_json:
        print(json.dumps([job.model_dump(mode="json") for job in jobs], indent=2))
        return
    names = ["id", "kind", "status", "done", "failed", "encoder", "created (UTC)"]
    rows = [
        (
            *(job.id, job.kind, job.status, f"{job.counts.done}/{job.counts.total}"),
            *(job.counts.failed, job.encoder, f"{job.created_at:%Y-%m-%d %H:%M:%S}"),
        )
        for job in jobs
    ]
    print_listing(names, rows)


@app.command()
def show(job: str) -> None:
    """Print a job as JSON."""
    print(connect().job(job).states[0].model_dump_json(indent=2, exclude={"results"}))


@app.command()
def cancel(ids: JobIds) -> None:
    """Stop jobs. What is finished is paid for, and can still be downloaded."""
    client = connect()
    for job_id in ids:
        job = client.job(job_id)
        job.cancel()
        print(job_id, job.status)


@app.command()
def download(
    ids: JobIds,
    out: Annotated[Path, typer.Option(metavar="FILE", help="An .npz, a .csv or a .jsonl file.")],
) -> None:
    """Wait for a job and save its results. Several jobs are joined in the order given."""
    from reaas.sdk.results import check_results_path

    check_results_path(out)
    client = connect()
    save_results(client.job(*ids).results(), out, client.progress)
