"""The recipes for image encoders."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from models.image.encoder import ImageEncoder
from models.image.pretrain.convolutional import (
    AdversarialSettings,
    Moco,
    MocoSettings,
    Rocl,
    RoclSettings,
    Supervised,
    SupervisedSettings,
)
from models.image.pretrain.images import MEAN, Images, ImageTrainer, load_images
from models.image.pretrain.lipschitz import Lipschitz, LipschitzSettings
from models.training import Recipe, Run, train
from reaas.bounds import Flatten, Graph, Linear
from reaas.data import Dataset
from reaas.errors import ReaasError

MAX_VALUES = 3 * 64 * 64  # the covariance is this number squared
_BLOCK = 2048


@dataclass(frozen=True)
class PcaSettings:
    size: int = 32
    dimension: int = 256


def principal_components(images: Images, settings: PcaSettings) -> Graph:
    """The floor for learned encoders: a projection on the leading principal components."""
    values = math.prod(images.shape)
    if values > MAX_VALUES:
        raise ReaasError(f"pca takes images of at most {MAX_VALUES:,} values; lower --size")
    if settings.dimension > values:
        raise ReaasError(f"--dimension passes the {values:,} values of an image")
    total = torch.zeros(values, dtype=torch.float64, device=images.pixels.device)
    products = total.new_zeros(values, values)
    for start in range(0, len(images), _BLOCK):
        block = images[start : start + _BLOCK].flatten(1) - MEAN
        total += block.sum(dim=0)
        products += block.T @ block
    mean = total / len(images)
    _, vectors = torch.linalg.eigh(products / len(images) - mean.outer(mean))
    rows = vectors.T.flip(0)[: settings.dimension]
    # Half precision halves the file. The constant is proven from the rounded weights.
    return Graph.chain(images.shape, [Flatten(), Linear(rows.half(), (-rows @ mean).half())])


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


IMAGE_RECIPES = {
    "lipschitz": Recipe("image", LipschitzSettings, _trained(Lipschitz)),
    "moco": Recipe("image", MocoSettings, _trained(Moco)),
    "supervised": Recipe("image", SupervisedSettings, _trained(Supervised)),
    "rocl": Recipe("image", RoclSettings, _trained(Rocl)),
    "adversarial": Recipe("image", AdversarialSettings, _trained(Supervised)),
    "pca": Recipe("image", PcaSettings, _pca),
}
