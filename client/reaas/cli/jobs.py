"""`reaas features`, which starts a job, and `reaas jobs`."""

import json
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from reaas.cli.common import AsJson, EncoderName, Overwrite, connect
from reaas.cli.table_flags import reads_tables
from reaas.cli.tables import print_listing
from reaas.errors import ReaasError, refuse_to_replace
from reaas.progress import Progress

if TYPE_CHECKING:
    from reaas.sdk.results import Results

app = Typer(help="List, show, cancel and download jobs.", no_args_is_help=True)

JobIds = Annotated[list[str], Argument(metavar="JOB...")]


@app.command("list")
def list_jobs(
    status: Annotated[
        str | None, Option(help="queued, running, succeeded, failed or cancelled.")
    ] = None,
    limit: Annotated[int, Option(min=1)] = 20,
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
    out: Annotated[Path, Option(metavar="FILE", help="An .npz, a .csv or a .jsonl file.")],
    overwrite: Overwrite = False,
) -> None:
    """Wait for a job and save its results. Several jobs are joined in the order given."""
    from reaas.sdk.results import check_results_path

    check_results_path(out)
    refuse_to_replace(out, overwrite)
    client = connect()
    save_results(client.job(*ids).results(), out, client.progress)


@reads_tables("data")
def features(
    data: Annotated[str, Argument(help="An .npz, a folder or zip of images, a CSV, and so on.")],
    out: Annotated[
        Path | None, Option(metavar="FILE.npz", help="For `features` and `ids`.")
    ] = None,
    encoder: EncoderName = None,
    webhook: Annotated[str | None, Option(metavar="URL", help="Called when the job ends.")] = None,
    no_wait: Annotated[
        bool, Option("--no-wait", help="Print the job's id, for `reaas jobs download`, and return.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Fetch the encoder's features of every input."""
    from reaas.data import open_dataset
    from reaas.sdk.journal import fingerprint
    from reaas.sdk.results import check_results_path

    if out is not None:
        check_results_path(out)
        refuse_to_replace(out, overwrite, resume=out)
    elif not no_wait:
        raise ReaasError("give a file for the features with --out, or use --no-wait")
    client = connect()
    dataset = open_dataset(data, progress=client.progress)
    chosen = client.encoder(encoder, dataset.modality)
    resume = out or f"reaas-{fingerprint(data)[:8]}"
    with client.session(resume, anonymous=False) as session:
        if out is not None and not no_wait:
            results = session.run("Features", "features", dataset, chosen, webhook_url=webhook)
            save_results(results, out, client.progress)
            return
        job = session.submit("features", dataset, chosen, webhook_url=webhook)
        for line in job.unsent.failures():
            client.progress.say(f"Not sent: {line}")
        print("\n".join(job.ids), flush=True)
    client.progress.say(f"Then: reaas jobs download {' '.join(job.ids)} --out {out or 'FILE.npz'}")


def save_results(results: "Results", out: Path, progress: Progress) -> None:
    results.require_an_answer()
    results.save(out)
    for line in results.failures():
        progress.say(f"Not answered: {line}")
    if cut_short := sum(bool(values.get("cut_short")) for values in results.values):
        progress.say(f"The encoder read only the start of {cut_short:,} texts: see `cut_short`")
    print(f"{out}: {results.queries:,} of {len(results.ids):,} inputs answered")
