"""What `transformers` itself feeds an image model, and takes from it. Ours must agree with that."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from models.encoder import EncoderError
from models.pretrained.pooling import as_tokens
from models.pretrained.published import read_json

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
        whole = processed(processor, plain).get("pixel_values")
        if whole is None or whole.ndim != 4 or whole.shape[1] != channels:
            raise EncoderError("the model's processor does not give plain images; try ONNX")
        black, *primaries = whole.double().mean(dim=(2, 3)).numpy()
        gains = np.array(primaries) - black
        if bgr := bool(abs(gains[0, -1]) > abs(gains[0, 0])):
            black, gains = black[::-1], gains[:, ::-1]
        std = 1 / gains.diagonal()
        mean = _as_stated(-black * std, processor.image_mean)
        return cls(_sides(processor, sides), mean, _as_stated(std, processor.image_std), bgr)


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


def folder_processor(folder: Path, config: Any) -> Any:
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


def usual_processor(config: Any) -> Any:
    """The processor of this type of model as the library sets it up, or None if it has none."""
    from transformers import IMAGE_PROCESSOR_MAPPING

    processor = IMAGE_PROCESSOR_MAPPING.get(type(config), {}).get("pil")
    return processor and processor()


def processed(processor: Any, pixels: np.ndarray) -> dict[str, Tensor]:
    """The network's arguments for uint8 NHWC pixels."""
    layout = {"input_data_format": "channels_last", "return_tensors": "pt"}
    return dict(processor([np.array(image) for image in pixels], **layout, **_WHOLE))


def library_features(folder: Path, like: nn.Module, processor: Any, pixels: np.ndarray) -> Tensor:
    """The library alone reads the folder, prepares pixels of the right size and runs them."""
    network = type(like).from_pretrained(  # type: ignore[attr-defined]
        folder, config=like.config, dtype=torch.float32, use_safetensors=True
    )
    if processor is None:
        inputs = {"pixel_values": torch.from_numpy(pixels / 255).permute(0, 3, 1, 2).float()}
    else:
        inputs = processed(processor, pixels)
    with torch.no_grad():
        return own_features(network, image_output(network, **inputs))


def image_output(network: nn.Module, **inputs: Any) -> Any:
    """Of a model with two towers, as CLIP has, only that for images runs."""
    run = getattr(network, "get_image_features", network)
    signature = inspect.signature(network.forward if run is network else run)
    # The library's interpolation takes a model's own grid for a square.
    is_own_oblong = getattr(network.config, "image_size", 0) == [*inputs["pixel_values"].shape[2:]]
    if "interpolate_pos_encoding" in signature.parameters and not is_own_oblong:
        inputs["interpolate_pos_encoding"] = True
    return run(**inputs)


def own_features(network: nn.Module, output: Any) -> Tensor:
    """The vector that the model was published to give."""
    if "image_embeds" in output:
        return output.image_embeds
    # ViT's dense pooler is left over from pre-training, and most checkpoints lack its weights.
    has_dense_pooler = hasattr(getattr(network, "pooler", None), "dense")
    if "pooler_output" in output and not has_dense_pooler:
        return output.pooler_output.flatten(1)
    tokens = as_tokens(output.last_hidden_state)
    has_class_token = any("cls_token" in name for name, _ in network.named_parameters())
    return tokens[:, 0] if has_class_token else tokens.mean(dim=1)
