"""`reaas verify`."""

from collections.abc import Callable
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from reaas.cli.common import Overwrite, connect
from reaas.cli.table_flags import reads_tables
from reaas.cli.tables import print_table
from reaas.errors import ReaasError, refuse_to_replace
from reaas.report.radius_text import ceiled, floored

_proven = partial(floored, figures=4)
# Each figure's name, its key in the summary, and how to show it.
_ROWS: tuple[tuple[str, str, Callable[[Any], str]], ...] = (
    ("Images", "count", "{:,}".format),
    ("Failed", "failed", "{:,}".format),
    ("Resized to", "resize", "{0} x {0}".format),
    ("Pairs", "pairs", "{:,}".format),
    ("Radii by", "verifier", str),
    ("ACR_CL", "acr_cl", _proven),
    ("Mean attacked radius", "mean_attack_radius", partial(ceiled, figures=4)),
    ("ACR_LE", "acr_le", _proven),
    ("Linear accuracy", "accuracy", "{:.1%}".format),
    ("Epsilon", "epsilon", _proven),
    ("Verdicts by", "verdict_verifier", str),
    ("Certified accuracy", "certified_accuracy", "{:.1%}".format),
    ("Attacked accuracy", "attacked_accuracy", "{:.1%}".format),
    ("Pairs unknown", "unknown", "{:,}".format),
)


@reads_tables("data", "train")
def verify(
    data: Annotated[str, Argument(metavar="DATA", help="Images; they need no labels.")],
    out: Annotated[Path, Option(metavar="DIR", help="For the report.")],
    encoder: Annotated[
        list[str] | None, Option(help="A name or a digest. Repeat it to compare encoders.")
    ] = None,
    epsilon: Annotated[
        str | None, Option(help="Also give verdicts at this epsilon in pixels, such as 2/255.")
    ] = None,
    verifier: Annotated[
        str | None, Option(help="lipschitz, crown, alpha-crown or beta-crown.")
    ] = None,
    negatives: Annotated[
        str | None, Option(metavar="K", help="How many to draw for an image (9), or adversarial.")
    ] = None,
    seconds: Annotated[
        float | None, Option(help="For one image, with alpha-crown or beta-crown (10).")
    ] = None,
    train: Annotated[
        str | None, Option(metavar="DATA", help="Labelled images for a linear classifier: ACR_LE.")
    ] = None,
    limit: Annotated[
        int | None, Option(metavar="N", min=1, help="Take the first N images.")
    ] = None,
    resize: Annotated[
        int | None, Option(metavar="N", min=1, help="Resize to N x N; radii are in those pixels.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="Of the negatives and the attack.")] = 0,
    attack: Annotated[
        bool, Option(help="Attack each radius too. With lipschitz, that is nearly all of the time.")
    ] = True,
    overwrite: Overwrite = False,
) -> None:
    """Measure an encoder's robustness without labels (RVCL), and write a report."""
    from reaas.data import open_dataset
    from reaas.data.preparing import resized
    from reaas.verify.audit import AuditOptions
    from reaas.verify.report import audit_encoders

    options = AuditOptions(
        _epsilon(epsilon), verifier, _negatives(negatives), _seconds(seconds), seed, attack, resize
    )
    refuse_to_replace(out, overwrite, resume=out / "verify")
    client = connect()
    opened = partial(open_dataset, progress=client.progress)
    dataset = resized(opened(data, split="test").first(limit), resize)
    labelled = None if train is None else resized(opened(train, split="train"), resize)
    names = [name.strip() for given in encoder or () for name in given.split(",")]
    encoders = {found.name: found for found in map(client.encoder, names)} or {"": client.encoder()}
    session = client.session(out / "verify")
    audits = audit_encoders(session, dataset, [*encoders.values()], labelled, options, out)
    for line in audits[0].radii.failures():
        client.progress.say(line)
    figures = [audit.figures for audit in audits]
    rows: list[list[Any]] = [["Encoder", *(own["encoder"] for own in figures)]]
    rows += [
        [name, *(style(own[key]) for own in figures)]
        for name, key, style in _ROWS
        if figures[0].get(key) is not None and (key != "failed" or any(own[key] for own in figures))
    ]
    print_table(rows)
    print_table([("Report", (out / "report.html").resolve())])


def _epsilon(text: str | None) -> float | None:
    try:
        epsilon = None if text is None else float(Fraction(text.strip()))
    except (ValueError, ArithmeticError):
        raise ReaasError(f"--epsilon takes a number such as 2/255 or 0.01, not {text!r}") from None
    if epsilon is not None and not 0 <= epsilon <= 1:
        raise ReaasError(f"--epsilon is in pixels of 0 to 1, so {text} is out of range; try 2/255")
    return epsilon


def _negatives(text: str | None) -> int | str | None:
    if text is None or text.lower() == "adversarial":
        return text and text.lower()
    if not text.isdecimal() or int(text) < 1:
        raise ReaasError(f"--negatives takes a count from 1, or adversarial, not {text!r}")
    return int(text)


def _seconds(seconds: float | None) -> float | None:
    if seconds is not None and not 0 < seconds < float("inf"):
        raise ReaasError(f"--seconds must be a positive number, not {seconds}")
    return seconds
