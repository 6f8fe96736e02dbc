"""An encoder's arithmetic is its own: every worker rounds at the same steps, on any processor."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_PRODUCTS = {F.linear, F.conv2d, F.scaled_dot_product_attention, torch.matmul, Tensor.matmul}


def forbid_shortcuts() -> None:
    """Left alone, a GPU rounds float32 factors to 10 bits (TF32), and sums in bfloat16."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies in bfloat16 itself."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def bfloat16_on(device: torch.device) -> AbstractContextManager[Any]:
    """Within this, a network in bfloat16 is about as quick as in float32, or quicker."""
    return nullcontext() if has_bfloat16(device) else _WideProducts()


class _WideProducts(TorchFunctionMode):
    """Sums products of bfloat16 numbers in float32 and rounds once, as the instructions do.

    torch's own stand-in for those instructions is many times slower.
    """

    def __torch_function__(
        self, func: Callable, types: Any, args: Sequence = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func not in _PRODUCTS or not any(map(_is_narrow, (*args, *kwargs.values()))):
            return func(*args, **kwargs)
        named = {name: _widened(value) for name, value in kwargs.items()}
        return func(*map(_widened, args), **named).bfloat16()


def _is_narrow(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype == torch.bfloat16


def _widened(value: Any) -> Any:
    return value.float() if _is_narrow(value) else value
