"""What `transformers` itself feeds an image model, and takes from it. Ours must agree with that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from models.encoder import EncoderError, running
from models.pretrained.pooling import image_output, own_features
from models.pretrained.published import Published, read_json
from models.pretrained.vision import OWN, VisionEncoder

_COMPARED = "compared_with_library"  # in a provenance
# The resizing is ours, since a radius must count it, and it crops nothing.
_WHOLE = {"do_resize": False, "do_center_crop": False, "do_pad": False}


@dataclass(frozen=True)
class Preprocessing:
    """The network sees (pixels - mean) / std at these sides, and then as BGR if `bgr`."""

    sides: tuple[int, int]
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False

    @classmethod
    def of(cls, processor: Any, sides: tuple[int, int], channels: int) -> "Preprocessing":
        """Found by trying it on plain colours: each class of processor has settings of its own."""
        colours = np.vstack([np.zeros(channels), 255 * np.eye(channels)]).astype(np.uint8)
        plain = np.broadcast_to(colours[:, None, None], (len(colours), 16, 16, channels))
        whole = _processed(processor, plain).get("pixel_values")
        if whole is None or whole.ndim != 4 or whole.shape[1] != channels:
            raise EncoderError("the model's processor does not give plain images; try ONNX")
        black, *primaries = whole.double().mean(dim=(2, 3)).numpy()
        gains = np.array(primaries) - black
        if bgr := bool(abs(gains[0, -1]) > abs(gains[0, 0])):
            black, gains = black[::-1], gains[:, ::-1]
        std = 1 / gains.diagonal()
        mean = _as_stated(-black * std, processor.image_mean)
        return cls(_sides(processor, sides), mean, _as_stated(std, processor.image_std), bgr)


def checked_encoder(folder: Path, published: Published) -> VisionEncoder:
    """With the library's own size, colours and output, or not at all."""
    with running():
        network = published.network(torch.device("cpu"))
        processor = _folder_processor(folder, network.config)
        steps = _preprocessing(published, processor)
        (height, width), pooling = steps.sides, _plain_pooling(published)
        encoder = VisionEncoder(published, height, pooling, steps.mean, steps.std, bgr=steps.bgr)
        encoder = replace(encoder, width=None if width == height else width)
        pixels = _trial_pixels(encoder.input_shape)
        wanted = _library_features(folder, network, processor, pixels)
        for candidate in encoder, replace(encoder, pooling=OWN):
            if _agree(candidate.features(pixels), wanted):
                return replace(candidate, provenance={_COMPARED: True})
    raise EncoderError(
        "the features here differ from those of transformers on the same pixels: the model "
        "prepares its images in a way that is not supported. Export both as one ONNX network"
    )


def departures(encoder: VisionEncoder) -> list[str]:
    """How an encoder that was stored without that comparison differs from its type of model.

    Its file lacks the processor's settings, so the library's usual ones stand in for them.
    """
    if encoder.provenance.get(_COMPARED):
        return []
    processor = _usual_processor(encoder.network.config)
    usual, found = _preprocessing(encoder.published, processor), []
    if usual.bgr and not encoder.bgr:
        found.append("it is fed RGB, and not BGR")
    if not any(encoder.mean) and set(encoder.std) == {1} and any(usual.mean):
        found.append("its pixels are not normalised")
    elif any(usual.mean) and not np.allclose(usual.std, processor.image_std):
        found.append("its pixels miss a step of scaling")
    if any(height != width for height, width in (usual.sides, _stated_sides(encoder.published))):
        found.append("its images are made square")
    if encoder.pooling == _plain_pooling(encoder.published) and not encoder.layers:
        pixels = _trial_pixels(encoder.input_shape)
        own = replace(encoder, pooling=OWN).features(pixels)
        if not _agree(encoder.features(pixels), torch.from_numpy(own)):
            found.append("its features are not the model's published embedding")
    return found


def _sides(processor: Any, otherwise: tuple[int, int]) -> tuple[int, int]:
    size = dict(processor.size) if processor.do_resize else {}
    crop = dict(processor.crop_size) if processor.do_center_crop else {}
    sides = []
    for name, stated in zip(("height", "width"), otherwise, strict=True):
        # A crop that is larger than the resized image only pads it.
        given = [size.get(name) or size.get("shortest_edge"), crop.get(name)]
        sides.append(min(filter(None, given), default=stated))
    return sides[0], sides[1]


def _as_stated(found: np.ndarray, stated: Any) -> tuple[float, ...]:
    """Free of the processor's rounding, so that a digest is the same on every machine."""
    if stated is not None and np.allclose(found, stated, atol=1e-5):
        return tuple(np.broadcast_to(stated, len(found)).tolist())
    return tuple((found.round(5) + 0.0).tolist())  # the sum turns -0.0 into 0.0


def _folder_processor(folder: Path, config: Any) -> Any:
    """The library's image processor, or None if the folder has no settings for one."""
    from transformers import AutoImageProcessor

    is_nested = "image_processor" in read_json(folder / "processor_config.json", {})
    if not is_nested and not (folder / "preprocessor_config.json").exists():
        return None
    try:
        return AutoImageProcessor.from_pretrained(
            folder, config=config, backend="pil", trust_remote_code=False
        )
    except (ImportError, OSError, ValueError) as error:
        cause = " ".join(str(error).split())[:200]
        raise EncoderError(f"the model's image processor cannot be read: {cause}") from error


def _usual_processor(config: Any) -> Any:
    """The processor of this type of model as the library sets it up, or None if it has none."""
    from transformers import IMAGE_PROCESSOR_MAPPING

    processor = IMAGE_PROCESSOR_MAPPING.get(type(config), {}).get("pil")
    return processor and processor()


def _processed(processor: Any, pixels: np.ndarray) -> dict[str, Tensor]:
    """The network's arguments for uint8 NHWC pixels."""
    layout = {"input_data_format": "channels_last", "return_tensors": "pt"}
    return dict(processor([np.array(image) for image in pixels], **layout, **_WHOLE))


def _library_features(folder: Path, like: nn.Module, processor: Any, pixels: np.ndarray) -> Tensor:
    """The library alone reads the folder, prepares pixels of the right size and runs them."""
    network = type(like).from_pretrained(  # type: ignore[attr-defined]
        folder, config=like.config, dtype=torch.float32, use_safetensors=True
    )
    if processor is None:
        inputs = {"pixel_values": torch.from_numpy(pixels / 255).permute(0, 3, 1, 2).float()}
    else:
        inputs = _processed(processor, pixels)
    with torch.no_grad():
        return own_features(network, image_output(network, **inputs))


def _preprocessing(published: Published, processor: Any) -> Preprocessing:
    sides, channels = _stated_sides(published), published.image_config.get("num_channels", 3)
    return Preprocessing.of(processor, sides, channels) if processor else Preprocessing(sides)


def _stated_sides(published: Published) -> tuple[int, int]:
    height, width = np.broadcast_to(published.image_config.get("image_size") or 224, 2).tolist()
    return height, width


def _plain_pooling(published: Published) -> str:
    return "cls" if any("cls_token" in name for name in published.weights) else "mean"


def _trial_pixels(shape: Sequence[int]) -> np.ndarray:
    """One image of full contrast, and a dim one that shows any scaling by an image's own range."""
    channels, height, width = shape
    noise = np.random.default_rng(0).random((2, height, width, channels))
    return (noise * np.reshape([256, 100], (2, 1, 1, 1))).astype(np.uint8)


def _agree(features: np.ndarray, wanted: Tensor) -> bool:
    if features.shape != wanted.shape:
        return False
    return bool((torch.from_numpy(features) - wanted).norm() <= 1e-3 * wanted.norm())
