"""`adapt`."""

import math
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from reaas.cli.table_flags import read_data, reads_tables
from reaas.cli.tables import print_listing
from reaas.errors import ReaasError
from service.commands import transaction
from service.commands.encoders import Pooling, Size, parse_numbers
from service.commands.training import check_out, resumable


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
    check_out(out)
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
    with resumable(out, "Adapting (seconds)") as run:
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
