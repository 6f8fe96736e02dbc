"""An encoder's arithmetic is its own: every worker rounds at the same steps, on any processor."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_PRODUCTS = {F.linear, F.conv2d, F.scaled_dot_product_attention, torch.matmul, Tensor.matmul}
_ONEDNN = torch.ops.mkldnn
_ALONE: tuple = ("none", [], "")  # with no activation fused in
_PACKED_FOR_ROWS = 512  # fixed, so that a weight's layout does not follow from its first block
# oneDNN compiles and keeps about a megabyte for each count of tokens, so only multiples reach it.
TOKENS_A_STEP = 16
_FEW_TOKENS = 6
_MOST_SCORES = 2**19  # of one head. Beyond it, attention must not hold them all at once.


def forbid_shortcuts() -> None:
    """Left alone, a GPU rounds float32 factors to 10 bits (TF32), and sums in bfloat16."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies in bfloat16 itself."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


class Kernels(TorchFunctionMode):
    """Within this, any frozen network takes the device's quickest way to each product.

    torch's own way through a processor is MKL, which runs at half speed on AMD's. Without bfloat16
    instructions, products are summed in float32 and rounded once, as the instructions would.
    """

    def __init__(self, device: torch.device, for_texts: bool = False) -> None:
        """Texts come in blocks of any shape, and a row's last bit may depend on its place."""
        super().__init__()
        self._for_texts = for_texts and device.type == "cpu"
        self._widens = not has_bfloat16(device)
        self._has_onednn = device.type == "cpu" and torch.backends.mkldnn.is_available()
        if self._has_onednn and not self._widens:  # ONEDNN_MAX_CPU_ISA may forbid the instructions
            self._has_onednn = _ONEDNN._is_mkldnn_bf16_supported()
        self._packed: dict[Tensor, Tensor] = {}

    def __torch_function__(
        self, func: Callable, types: Any, args: Sequence = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func not in _PRODUCTS:
            return func(*args, **kwargs)
        if func is F.scaled_dot_product_attention:
            return self._attention(*args, **kwargs)
        # The layers of torch.nn give all their arguments in order. oneDNN gives no gradients.
        if self._has_onednn and not kwargs and _is_frozen(*args):
            if func is F.linear:
                return self._linear(*args)
            if func is F.conv2d and len(args) == 7 and args[0].ndim == 4:
                return self._convolution(*args)
        return self._product(func, *args, **kwargs)

    def _linear(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if weight not in self._packed:
            rows = self._factor(weight).flatten(1).contiguous()
            self._packed[weight] = _ONEDNN._reorder_linear_weight(rows, _PACKED_FOR_ROWS)
        count = inputs.shape[:-1].numel()
        if self._for_texts and (spare := -count % TOKENS_A_STEP):
            padded = F.pad(inputs.reshape(count, -1), (0, 0, 0, spare))
            return self._linear(padded, weight, bias)[:count].view(*inputs.shape[:-1], -1)
        return self._product(_ONEDNN._linear_pointwise, inputs, self._packed[weight], bias, *_ALONE)

    def _convolution(
        self, images: Tensor, weight: Tensor, bias: Tensor | None, *steps: Any
    ) -> Tensor:
        stride, padding, dilation, groups = steps
        is_first = images.shape[1] <= 3
        if is_first and steps[:3] == (weight.shape[2:], (0, 0), (1, 1)) and groups == 1:
            # A transformer's patches. As a linear layer, they take a third of the time.
            patches = images.unfold(2, stride[0], stride[0]).unfold(3, stride[1], stride[1])
            return self._linear(patches.movedim(1, 3).flatten(3), weight, bias).movedim(3, 1)
        # oneDNN puts channels last, as a photograph comes. Elsewhere a network may need its layout.
        keeps_layout = is_first or images.is_contiguous(memory_format=torch.channels_last)
        if not (keeps_layout and all(isinstance(pair, tuple) for pair in steps[:3])):
            return self._product(F.conv2d, images, weight, bias, *steps)
        settings = padding, stride, dilation, groups
        if weight not in self._packed:
            shape = [1, *images.shape[1:]]
            packed = _ONEDNN._reorder_convolution_weight(self._factor(weight), *settings, shape)
            self._packed[weight] = packed
        factors = images, self._packed[weight], bias
        return self._product(_ONEDNN._convolution_pointwise, *factors, *settings, *_ALONE)

    def _attention(
        self, query: Tensor, key: Tensor, value: Tensor, *rest: Any, **named: Any
    ) -> Tensor:
        """Of inputs x heads x tokens x width. In two cases, plain steps beat the fused kernel."""
        scale = named.pop("scale", None) or key.shape[-1] ** -0.5
        has_options = any(isinstance(each, Tensor) or each for each in (*rest, *named.values()))
        if not has_options and query.ndim == 4:
            if _is_narrow(query) and query.shape[2] * key.shape[2] <= _MOST_SCORES:
                # A shift of all keys changes no softmax, and smaller scores lose less to rounding.
                centred = (key.contiguous() - key[:, :, ::8].mean(dim=2, keepdim=True)).mul_(scale)
                weights = self._product(torch.matmul, query, centred.mT).softmax(dim=-1)
                return self._product(torch.matmul, weights, value)
            if self._for_texts and key.shape[2] <= _FEW_TOKENS < len(key):
                return _attention_by_token(query, key, value, scale)
        fused = F.scaled_dot_product_attention
        return self._product(fused, query, key, value, *rest, scale=scale, **named)

    def _product(self, func: Callable, *args: Any, **kwargs: Any) -> Tensor:
        if not (self._widens and any(map(_is_narrow, (*args, *kwargs.values())))):
            return func(*args, **kwargs)
        named = {name: self._factor(value) for name, value in kwargs.items()}
        return func(*map(self._factor, args), **named).bfloat16()

    def _factor(self, value: Any) -> Any:
        """torch's stand-in for bfloat16 instructions is many times slower than float32."""
        return value.float() if self._widens and _is_narrow(value) else value


def _attention_by_token(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """For many single words, where the fused kernel calls a tiny product for each head of each."""
    query, key, value = (tensor.transpose(1, 2) for tensor in (query, key, value))
    scaled_sum = query.new_full(query.shape[-1:], scale)
    scores = torch.stack([(query * token) @ scaled_sum for token in key.split(1, dim=1)])
    weights, values = scores.softmax(dim=0)[..., None], value.split(1, dim=1)
    total = weights[0] * values[0]
    for weight, token in zip(weights[1:], values[1:], strict=True):
        total.addcmul_(weight, token)
    return total.transpose(1, 2)


def _is_frozen(inputs: Tensor, weight: Any, *_: Any) -> bool:
    return isinstance(weight, nn.Parameter) and not (inputs.requires_grad or weight.requires_grad)


def _is_narrow(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype == torch.bfloat16
