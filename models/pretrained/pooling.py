"""From a network's tokens to one vector. Names joined by + put their vectors side by side."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from models.encoder import EncoderError


def _sum(tokens: Tensor, mask: Tensor) -> Tensor:
    return (tokens * mask[..., None]).sum(dim=1)


# Functions of tokens (inputs x tokens x width) and a mask (inputs x tokens), which is 0 at padding.
POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda tokens, _: tokens[:, 0],
    "max": lambda tokens, mask: tokens.masked_fill(mask[..., None] == 0, -torch.inf).amax(dim=1),
    "mean": lambda tokens, mask: _sum(tokens, mask) / mask.sum(dim=1, keepdim=True),
    "mean_sqrt_len": lambda tokens, mask: _sum(tokens, mask) / mask.sum(dim=1, keepdim=True).sqrt(),
    "last": lambda tokens, mask: tokens[range(len(tokens)), mask.sum(dim=1).long() - 1],
}


def check_pooling(pooling: str) -> None:
    if not set(pooling.split("+")) <= POOLINGS.keys():
        choices = ", ".join(POOLINGS)
        raise EncoderError(f"the pooling is one of {choices}, or several joined by +: {pooling!r}")


def pool(pooling: str, tokens: Tensor, mask: Tensor | None = None) -> Tensor:
    mask = torch.ones(tokens.shape[:2], device=tokens.device) if mask is None else mask
    return torch.cat([POOLINGS[name](tokens, mask) for name in pooling.split("+")], dim=1)


def as_tokens(output: Tensor) -> Tensor:
    """A convolutional network's map (inputs x width x rows x columns) has a token per place."""
    return output.flatten(2).mT if output.ndim == 4 else output


def image_output(network: nn.Module, **inputs: Any) -> Any:
    """Of a model with two towers, as CLIP has, only that for images runs."""
    run = getattr(network, "get_image_features", network)
    signature = inspect.signature(network.forward if run is network else run)
    # The library's interpolation takes a model's own grid for a square.
    is_own_oblong = getattr(network.config, "image_size", 0) == [*inputs["pixel_values"].shape[2:]]
    if "interpolate_pos_encoding" in signature.parameters and not is_own_oblong:
        inputs["interpolate_pos_encoding"] = True
    config: Any = network.config
    if config.model_type == "vit_mae":
        inputs["noise"] = _patches_in_order(inputs["pixel_values"], config.patch_size)
    return run(**inputs)


def _patches_in_order(images: Tensor, side: int) -> Tensor:
    """ViT-MAE sorts its patches by random numbers unless given some, which moves the last bits."""
    count, _, height, width = images.shape
    return torch.arange((height // side) * (width // side), device=images.device).expand(count, -1)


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
