"""The table of recipes, and `pretrain`, which runs one and records how."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, fields, replace
from typing import Any, NamedTuple

import torch

from models.encoder import Encoder
from models.image import ImageEncoder
from models.pretrain.images import MEAN, Images, load_images
from models.pretrain.lipschitz import Lipschitz, LipschitzSettings
from models.pretrain.loop import Run, train
from models.pretrain.moco import Moco, MocoSettings
from models.pretrain.pca import PcaSettings, principal_components
from models.pretrain.rocl import Rocl, RoclSettings
from models.pretrain.supervised import AdversarialSettings, Supervised, SupervisedSettings
from models.pretrain.trainer import ImageTrainer
from models.text.lstm_training import LstmSettings
from models.text.pooled_training import PooledSettings
from models.text.recipes import train_lstm, train_pooled
from reaas.data import Dataset
from reaas.errors import DataError, ReaasError

# The least value of each numeric option. The others must be above 0.
_LEAST = dict.fromkeys(["seed", "spectral", "epsilon", "spread", "robustness"], 0)
_LEAST |= {"batch": 2, "size": 8}


class Recipe(NamedTuple):
    modality: str
    settings: type
    # A function of (data, settings, run). Its encoder's provenance holds what it measured.
    make: Callable[[Dataset, Any, Run], Any]


def _trained(trainer_type: Callable[[Images, Any], ImageTrainer]) -> Callable[..., ImageEncoder]:
    def make(data: Dataset, settings: Any, run: Run) -> ImageEncoder:
        images = load_images(data, settings.size, run.device)
        identity = run.identity | {"data_digest": images.digest()}
        torch.manual_seed(settings.seed)
        torch.set_float32_matmul_precision("high" if images.pixels.is_cuda else "highest")
        try:
            trainer = trainer_type(images, settings)
            loss = train(trainer, len(images), settings, replace(run, identity=identity))
        finally:
            torch.set_float32_matmul_precision("highest")
        return _measured(ImageEncoder(trainer.graph(), [MEAN]), images, loss=loss)

    return make


def _pca(data: Dataset, settings: PcaSettings, run: Run) -> ImageEncoder:
    images = load_images(data, settings.size, run.device)
    return _measured(ImageEncoder(principal_components(images, settings), [MEAN]), images)


def _measured(encoder: ImageEncoder, images: Images, **facts: float) -> ImageEncoder:
    """Radii follow the spread of the features over the proven constant, not the constant alone."""
    sample = images.pixels[:: math.ceil(len(images) / 1000)].permute(0, 2, 3, 1).cpu().numpy()
    spread = float(encoder.exact_features(sample).var(dim=0).sum().sqrt())
    if spread < 1e-9 * encoder.lipschitz_constant:
        raise ReaasError("every image got the same features; if they differ, try a lower --rate")
    provenance = {"data_digest": images.digest(), "inputs": len(images), **facts}
    provenance |= {"spread": spread, "product_of_norms": encoder.lipschitz_constant}
    return replace(encoder, provenance=provenance)


RECIPES = {
    "lipschitz": Recipe("image", LipschitzSettings, _trained(Lipschitz)),
    "moco": Recipe("image", MocoSettings, _trained(Moco)),
    "supervised": Recipe("image", SupervisedSettings, _trained(Supervised)),
    "rocl": Recipe("image", RoclSettings, _trained(Rocl)),
    "adversarial": Recipe("image", AdversarialSettings, _trained(Supervised)),
    "pca": Recipe("image", PcaSettings, _pca),
    "pooled": Recipe("text", PooledSettings, train_pooled),
    "lstm": Recipe("text", LstmSettings, train_lstm),
}


def pretrain(
    name: str, data: Dataset, run: Run | None = None, *, terms: str = "", **options: Any
) -> Encoder:
    """Train an encoder by a recipe. `options` replace that recipe's default settings."""
    run = run or Run()
    settings = settings_of(name, options)
    if data.modality != RECIPES[name].modality:
        raise DataError(f"the recipe {name} takes {RECIPES[name].modality}s, not {data.modality}s")
    started = time.monotonic()
    encoder = RECIPES[name].make(data, settings, replace(run, identity={"recipe": name}))
    on_gpu = torch.device(run.device).type == "cuda"
    provenance = {
        "recipe": name,
        "settings": asdict(settings),
        "device": torch.cuda.get_device_name(run.device) if on_gpu else run.device,
        "seconds_since_last_start": round(time.monotonic() - started, 1),
        "torch": str(torch.__version__),
    }
    return replace(encoder, terms=terms, provenance=provenance | encoder.provenance)


def settings_of(name: str, options: dict[str, Any]) -> Any:
    if name not in RECIPES:
        raise ReaasError(f"there is no recipe {name!r}; choose from {', '.join(RECIPES)}")
    known = {field.name for field in fields(RECIPES[name].settings)}
    for option, value in options.items():
        flag = f"--{option.replace('_', '-')}"
        if option not in known:
            raise ReaasError(f"the recipe {name} does not take {flag}")
        if isinstance(value, bool) or not isinstance(value, int | float):
            continue
        if option in _LEAST and not _LEAST[option] <= value < math.inf:
            raise ReaasError(f"{flag} must be at least {_LEAST[option]}, not {value}")
        if option not in _LEAST and not 0 < value < math.inf:
            raise ReaasError(f"{flag} must be above 0, not {value}")
    return RECIPES[name].settings(**options)
