"""`pretrain` and `adapt`, which share a device, a checkpoint and progress."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from reaas.cli.table_flags import TABLE_FLAGS, read_data, reads_tables
from reaas.cli.tables import print_listing
from reaas.errors import ReaasError
from reaas.progress import Progress
from service.commands import transaction
from service.commands.encoders import Pooling, Size, parse_numbers

if TYPE_CHECKING:
    from models.training import Run

RECIPES_HELP = "lipschitz, moco, supervised, rocl, adversarial or pca; for text, pooled or lstm."
_NOT_SETTINGS = ("data", "recipe", "out", "terms", "limit", *TABLE_FLAGS)


def _setting(help: str) -> Any:
    return Option(help=help, rich_help_panel="Settings (each recipe has its defaults)")


@reads_tables("data")
def pretrain(
    context: Context,
    data: Annotated[Path, Argument(help="Images or texts, in any form that `reaas` reads.")],
    recipe: Annotated[str, Option(help=RECIPES_HELP)],
    out: Annotated[Path, Option(metavar="FILE", help="Its checkpoint is FILE.checkpoint.")],
    terms: Annotated[str, Option(help="Terms of use, shown to clients.")] = "",
    limit: Annotated[int | None, Option(min=2, help="Train on a sample of this many.")] = None,
    epochs: Annotated[int | None, _setting("Passes over the data.")] = None,
    rate: Annotated[float | None, _setting("The highest learning rate.")] = None,
    batch: Annotated[int | None, _setting("Inputs a step.")] = None,
    seed: Annotated[int | None, _setting("For the weights, the order and the views.")] = None,
    dimension: Annotated[int | None, _setting("The number of features.")] = None,
    size: Annotated[int | None, _setting("The side of the encoder's input, in pixels.")] = None,
    architecture: Annotated[
        str | None, _setting("lipschitz: standard, small. Others: reaas, base, deep, cnn-a, cnn-b.")
    ] = None,
    flip: Annotated[bool | None, _setting("Mirror images. Turn it off for digits.")] = None,
    labels: Annotated[bool | None, _setting("lipschitz: use the labels, if any.")] = None,
    temperature: Annotated[float | None, _setting("Of the loss.")] = None,
    spread: Annotated[float | None, _setting("lipschitz: the reward for spread.")] = None,
    spectral: Annotated[float | None, _setting("The weight of the product of norms.")] = None,
    epsilon: Annotated[float | None, _setting("Of the training attack; 8/255 is 0.031.")] = None,
    synonyms: Annotated[str | None, _setting("Text: a JSON file, word to synonyms.")] = None,
    robustness: Annotated[float | None, _setting("Text: trades accuracy for radius.")] = None,
    max_words: Annotated[int | None, _setting("Text: where a text is cut short.")] = None,
) -> None:
    """Train an encoder. Run the same command again to resume from its checkpoint."""
    _check_out(out)

    from models import recipes
    from models.files import save_encoder

    given = {name: value for name, value in context.params.items() if value is not None}
    options = {name: value for name, value in given.items() if name not in _NOT_SETTINGS}
    recipes.settings_of(recipe, options)
    inputs = read_data(data, split="train")
    if limit:
        inputs = inputs.sample(limit, seed or 0)
    with _resumable(out, "Training") as run:
        save_encoder(recipes.pretrain(recipe, inputs, run, terms=terms, **options), out)
    print(f"Wrote {out}. Serve it with: reaas-server encoders add NAME {out}")


@reads_tables("data")
def adapt(
    encoder: Annotated[str, Argument(help="A served encoder, hf:ORG/MODEL, or a model's folder.")],
    data: Annotated[Path, Argument(help="Images, in any form that `reaas` reads. No labels.")],
    out: Annotated[Path, Option(metavar="FILE", help="Its checkpoint is FILE.checkpoint.")],
    minutes: Annotated[float, Option(help="Of training, earlier starts included.")] = 60,
    noise: Annotated[str, Option(metavar="LEAST,MOST", help="The sigmas to train on.")] = "0.2,0.8",
    size: Size = None,
    pooling: Pooling = None,
    seed: Annotated[int, Option(min=0, max=2**32, help="For the weights and the views.")] = 0,
) -> None:
    """Teach an image encoder to see through noise. Run the same command again to resume."""
    _check_out(out)
    sigmas = parse_numbers("--noise", noise, float) or []
    if len(sigmas) != 2 or not 0 < sigmas[0] <= sigmas[1] <= 16:
        raise ReaasError(f"--noise takes two rising numbers above 0 and up to 16, not {noise!r}")
    if not 0 < minutes < math.inf:
        raise ReaasError(f"--minutes must be above 0, not {minutes}")

    from models.pretrained.adaptation import run as adaptation
    from models.pretrained.adaptation.training import Adaptation
    from models.pretrained.adapter import save_adapter

    images, settings = read_data(data, split="train"), Adaptation((sigmas[0], sigmas[1]), seed)
    network = _open(encoder, size=size, pooling=pooling)
    with _resumable(out, "Adapting (seconds)") as run:
        adapted = adaptation.adapt(network, images, settings, minutes, run)
        save_adapter(adapted.adapter, out, adapted.provenance)
    print(f"One noisy draw beside the clean image, on {adapted.held_out} held-out images:")
    print_listing(
        ["sigma", "cosine before", "after", "recognised before", "after"],
        [
            [
                f"{gain.sigma:.2g}",
                *(f"{score.similarity:.3f}" for score in (gain.before, gain.after)),
                *(f"{score.recognised:.0%}" for score in (gain.before, gain.after)),
            ]
            for gain in adapted.gains
        ],
    )
    source = network.provenance.get("source", "SOURCE")
    flags = f"--pooling {network.pooling} --adapter {out}"
    print(f"Wrote {out}. Serve it with: reaas-server encoders add NAME {source} {flags}")


def _open(name: str, **settings: Any) -> Any:
    from db.catalog.encoders import read_encoder_file, served_encoders
    from models.sources import HUB_PREFIX, open_source, with_settings

    source: str | bytes = name
    if not name.startswith(HUB_PREFIX):
        with transaction() as connection:
            for served in served_encoders(connection):
                if name in (served.name, served.digest):
                    source = read_encoder_file(connection, served.digest)
    if source is name and not name.startswith(HUB_PREFIX) and not Path(name).exists():
        raise ReaasError(f"{name!r} is no served encoder, no folder, and not hf:ORG/MODEL")
    return with_settings(open_source(source), **settings)


def _check_out(out: Path) -> None:
    if out.is_dir() or not out.parent.is_dir():
        raise ReaasError(f"--out must name a file in a folder that exists, not {out}")


@contextmanager
def _resumable(out: Path, label: str) -> Iterator["Run"]:
    """A run whose checkpoint lies beside `out` until the run succeeds."""
    from models.training import Run
    from service.settings import load_settings
    from workers.device import choose_device

    checkpoint = out.with_name(f"{out.name}.checkpoint")
    if checkpoint.exists():
        print(f"Resuming from {checkpoint}", file=sys.stderr)
    yield Run(choose_device(load_settings().device), checkpoint, progress=_Reporter(label))
    checkpoint.unlink(missing_ok=True)


class _Reporter:
    """A bar, and the loss once a minute."""

    def __init__(self, label: str) -> None:
        self._progress = Progress(shown=True)
        self._tick, self._said_at = self._progress.stage(label), time.monotonic()

    def __call__(self, done: int, total: int, loss: float | None) -> None:
        if loss is not None and time.monotonic() - self._said_at > 60:
            self._progress.say(f"The recent mean loss is {loss:.4f}")
            self._said_at = time.monotonic()
        self._tick(done, total)
