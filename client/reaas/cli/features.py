"""`reaas features`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from reaas.cli.common import EncoderName, connect
from reaas.errors import ReaasError

if TYPE_CHECKING:
    from reaas.progress import Progress
    from reaas.sdk.results import Results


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
) -> None:
    """Fetch the encoder's features of every input."""
    from reaas.data import open_dataset
    from reaas.sdk.journal import fingerprint
    from reaas.sdk.results import check_results_path

    if out is not None:
        check_results_path(out)
    elif not no_wait:
        raise ReaasError("give a file for the features with --out, or use --no-wait")
    client = connect()
    dataset = open_dataset(data, progress=client.progress)
    chosen = client.encoder(encoder, dataset.modality)
    with client.session(resume=out or f"reaas-{fingerprint(data)[:8]}") as session:
        if out is not None and not no_wait:
            results = session.run("Features", "features", dataset, chosen, webhook_url=webhook)
            save_results(results, out, client.progress)
            return
        job = session.submit("features", dataset, chosen, webhook_url=webhook)
        for line in job.unsent.failures():
            client.progress.say(f"Not sent: {line}")
        print("\n".join(job.ids), flush=True)
    client.progress.say(f"Then: reaas jobs download {' '.join(job.ids)} --out {out or 'FILE.npz'}")


def save_results(results: "Results", out: Path, progress: "Progress") -> None:
    results.require_an_answer()
    results.save(out)
    for line in results.failures():
        progress.say(f"Not answered: {line}")
    if cut_short := sum(bool(values.get("cut_short")) for values in results.values):
        progress.say(f"The encoder read only the start of {cut_short:,} texts: see `cut_short`")
    print(f"{out}: {results.queries:,} of {len(results.ids):,} inputs answered")
