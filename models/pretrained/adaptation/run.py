"""`adapt`, from a data set to an adapter and the measure of what it gained."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from models.encoder import AnyEncoder
from models.files import encoder_digest
from models.image.draws import KEY_BYTES, noisy_copies, rescaled
from models.image.pixels import PixelEncoder
from models.image.pretrain.images import Images, load_images
from models.pretrained.adaptation.training import Adaptation, train_adapter
from models.pretrained.adapter import Adapter
from models.pretrained.vision import VisionEncoder
from models.training import Run
from reaas.data import Dataset
from reaas.errors import DataError, ReaasError

LEAST_IMAGES, MOST_HELD_OUT = 10, 100
_ROOM_TO_CROP = 8 / 7
_MOST_BYTES = 2**31  # of images in memory; of more, a sample is taken


@dataclass(frozen=True)
class Fidelity:
    """How well the features of one noisy draw stand for those of the clean image."""

    similarity: float  # the mean cosine, after taking off the clean images' mean
    recognised: float  # the share of draws that are nearest to their own image


def fidelity(encoder: PixelEncoder, pixels: np.ndarray, sigma: float) -> Fidelity:
    """`pixels` are NHWC images. Every encoder gets the same noise."""
    clean, (images, _) = encoder.features(pixels), rescaled(encoder, pixels)
    keys = [number.to_bytes(KEY_BYTES) for number in range(len(images))]
    noisy = encoder.noisy_features(noisy_copies(images, keys, sigma), sigma).float().cpu().numpy()
    drawn, own = F.normalize(torch.from_numpy(np.stack([noisy, clean]) - clean.mean(axis=0)), dim=2)
    cosines = drawn @ own.T
    recognised = cosines.argmax(dim=1) == torch.arange(len(cosines))
    return Fidelity(float(cosines.diagonal().mean()), float(recognised.float().mean()))


@dataclass(frozen=True)
class Gain:
    sigma: float
    before: Fidelity
    after: Fidelity


@dataclass(frozen=True)
class Adapted:
    adapter: Adapter
    held_out: int
    gains: list[Gain]
    provenance: dict[str, Any]


def adapt(
    encoder: AnyEncoder, data: Dataset, settings: Adaptation, minutes: float, run: Run
) -> Adapted:
    if not isinstance(encoder, VisionEncoder):
        raise ReaasError("only an image model of transformers, such as a ViT, can be adapted")
    if encoder.width:
        raise ReaasError("only a square input can be adapted: give --size")
    if data.modality != "image" or len(data) < LEAST_IMAGES:
        raise DataError(f"adapting takes at least {LEAST_IMAGES} images; labels are not needed")
    encoder = replace(encoder, device=torch.device(run.device))
    side = round(encoder.size * _ROOM_TO_CROP)
    sample = replace(data, labels=None).sample(_MOST_BYTES // (3 * side**2), settings.seed)
    pixels = load_images(sample, side).pixels
    order = torch.randperm(len(pixels), generator=torch.Generator().manual_seed(settings.seed))
    count = min(max(len(pixels) // 10, 1), MOST_HELD_OUT)
    held, images = pixels[order[:count]], Images(pixels[order[count:]], None)
    identity = {"encoder": encoder_digest(encoder), "data_digest": images.digest()}
    run = replace(run, identity=identity)
    adapter, seen = train_adapter(encoder, images, settings, minutes, run)
    adapted, held_out = replace(encoder, adapter=adapter), held.permute(0, 2, 3, 1).numpy()
    least, most = settings.noise
    gains = [
        Gain(sigma, fidelity(encoder, held_out, sigma), fidelity(adapted, held_out, sigma))
        for sigma in dict.fromkeys([least, (least * most) ** 0.5, most])
    ]
    provenance: dict[str, Any] = {
        **identity,
        "images": len(images),
        "views": seen,
        "minutes": minutes,
    }
    provenance |= {"source": encoder.provenance.get("source"), "gains": [*map(asdict, gains)]}
    return Adapted(adapter, count, gains, provenance)
