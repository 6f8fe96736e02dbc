"""`pretrain`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from reaas.cli.table_flags import TABLE_FLAGS, read_data, reads_tables
from service.commands.training import check_out, resumable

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
    check_out(out)

    from models import recipes
    from models.files import save_encoder

    given = {name: value for name, value in context.params.items() if value is not None}
    options = {name: value for name, value in given.items() if name not in _NOT_SETTINGS}
    recipes.settings_of(recipe, options)
    inputs = read_data(data, split="train")
    if limit:
        inputs = inputs.sample(limit, seed or 0)
    with resumable(out, "Training") as run:
        save_encoder(recipes.pretrain(recipe, inputs, run, terms=terms, **options), out)
    print(f"Wrote {out}. Serve it with: reaas-server encoders add NAME {out}")
