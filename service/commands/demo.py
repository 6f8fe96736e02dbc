"""`reaas-server demo`: start a service, certify a data set through it, and stop it."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from reaas.cli.table_flags import read_data, reads_tables
from reaas.errors import ReaasError

_TEST_DIGITS = 500
# The digits' strong contrast holds far beyond the radii that are usual at 8 x 8 pixels.
_DIGIT_RADII = (36 / 255, 0.25, 0.5)


@reads_tables("train", "test")
def demo(
    train: Annotated[str | None, Option(metavar="DATA", help="Else scikit-learn's digits.")] = None,
    test: Annotated[str | None, Option(metavar="DATA")] = None,
    out: Annotated[Path, Option(metavar="DIR", help="For the report.")] = Path("out/demo"),
    encoder: Annotated[str | None, Option(help="A bundled encoder's name, or auto.")] = None,
) -> None:
    """Start the service, certify a real data set through it, and stop it."""
    if (train is None) != (test is None):
        raise ReaasError("give both --train and --test, or neither")
    from reaas.cli.certify import print_summary
    from reaas.progress import Progress
    from reaas.sdk.client import Client
    from service.supervisor import embedded_service

    if train is None:
        data, radii = _digits(), _DIGIT_RADII
    else:
        data, radii = [read_data(train, split="train"), read_data(test, split="test")], None
    Progress(shown=True).say("Starting the service")
    with (
        tempfile.TemporaryDirectory(prefix="reaas-demo-") as home,
        embedded_service(Path(home)) as service,
        Client(service.url, service.key, progress=True) as client,
    ):
        from reaas.certification.pipeline import certify

        summary = certify(data[0], data[1], out, client=client, encoder=encoder, radii=radii)
    print_summary(summary, out)


def _digits() -> list[Any]:
    from sklearn.datasets import load_digits

    from reaas.data import open_dataset

    digits = load_digits()
    images, labels = digits.images / 16, digits.target
    train, test = slice(-_TEST_DIGITS), slice(-_TEST_DIGITS, None)
    parts = (open_dataset((images[rows], labels[rows])) for rows in (train, test))
    return [replace(part, name="scikit-learn's digits") for part in parts]
