"""A network's calls to torch, recorded once for each shape of its inputs and then only repeated.

That spares the library's Python, and all that does not depend on the inputs, such as resizing the
position embeddings. The arithmetic is the same, and so are the bits.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from models.precision import Kernels

# These tell nothing of a tensor's values. `__get__` is any property, such as `shape`.
_QUESTIONS = {"__get__", "__len__", "dim", "is_contiguous", "is_floating_point", "numel", "size"}
_IN_PLACE: dict[Callable, Callable] = {
    Tensor.add: Tensor.add_,
    Tensor.mul: Tensor.mul_,
    F.gelu: torch.ops.aten.gelu_,
}


class Replayed:
    """A function from float tensors to one. If their values steer it, it runs as it is."""

    def __init__(self, function: Callable[..., Tensor], device: torch.device) -> None:
        self._function, self._kernels = function, Kernels(device)
        self._runs: dict[tuple, Callable[..., Tensor]] = {}

    @torch.inference_mode()
    def __call__(self, *inputs: Tensor) -> Tensor:
        layout = tuple(map(_layout, inputs))
        if layout in self._runs:
            return self._runs[layout](*inputs)
        with _Recording(inputs) as recording:
            output = self.directly(*inputs)
        # Compiled code, or a constant that changes, would pass unseen. Other inputs show them.
        others = [*map(_random_like, inputs)]
        is_faithful = recording.end_at(output) and torch.equal(
            recording.repeat(*others), self.directly(*others)
        )
        self._runs[layout] = recording.repeat if is_faithful else self.directly
        return output

    @torch.inference_mode()
    def directly(self, *inputs: Tensor) -> Tensor:
        with self._kernels:
            return self._function(*inputs)


class _Slot:
    """Stands for a tensor that depends on the inputs."""


@dataclass
class _Step:
    func: Callable
    args: Sequence
    kwargs: dict[str, Any]
    outputs: list[_Slot]
    is_new: bool  # its one output is no view of an argument
    fits_in_place: bool
    spent: list[_Slot] = field(default_factory=list)  # no later step needs these


class _Recording(TorchFunctionMode):
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self._slots = WeakTensorKeyDictionary()
        self._inputs = self._new_slots(inputs)
        self._steps: list[_Step] = []
        self._last_uses: dict[_Slot, _Step] = {}
        self._can_repeat = True

    def __torch_function__(
        self, func: Callable, types: Any, args: Sequence = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        given, made = _tensors([args, [*kwargs.values()]]), _tensors(result)
        used = [self._slots[tensor] for tensor in given if tensor in self._slots]
        if not used or (not made and func.__name__ in _QUESTIONS):
            return result
        constants = {_memory(tensor) for tensor in given if tensor not in self._slots}
        # Numbers, masks and indices could steer Python or a shape, and no constant may be written.
        self._can_repeat &= bool(made) and all(
            tensor.is_floating_point() and _memory(tensor) not in constants for tensor in made
        )
        named = {name: _swapped(value, self._slots, Tensor) for name, value in kwargs.items()}
        is_new = len(made) == 1 and _memory(made[0]) not in map(_memory, given)
        fits = func in _IN_PLACE and bool(args) and _layout(result) == _layout(given[0])
        slotted = _swapped(args, self._slots, Tensor)
        step = _Step(func, slotted, named, self._new_slots(made), is_new, fits)
        self._steps.append(step)
        self._last_uses |= dict.fromkeys(used + step.outputs, step)
        return result

    def end_at(self, output: Tensor) -> bool:
        """Says whether the steps can be repeated on other inputs."""
        self._output = self._slots.get(output)
        for slot, step in self._last_uses.items():
            if slot is not self._output:
                step.spent.append(slot)
        # Writing over what the last step made, if nothing else needs it, keeps to the cache.
        for last, step in pairwise(self._steps):
            fits = step.fits_in_place and last.is_new and step.args[0] is last.outputs[0]
            if fits and step.args[0] in step.spent:
                step.func = _IN_PLACE[step.func]
        return self._can_repeat and self._output is not None

    def repeat(self, *inputs: Tensor) -> Tensor:
        values = dict(zip(self._inputs, inputs, strict=True))
        for step in self._steps:
            named = {name: _swapped(value, values, _Slot) for name, value in step.kwargs.items()}
            result = step.func(*_swapped(step.args, values, _Slot), **named)
            values.update(zip(step.outputs, _tensors(result), strict=True))
            for slot in step.spent:
                del values[slot]
        return values[self._output]

    def _new_slots(self, tensors: Sequence[Tensor]) -> list[_Slot]:
        slots = [_Slot() for _ in tensors]
        self._slots.update(zip(tensors, slots, strict=True))
        return slots


def _swapped(value: Any, table: Any, kind: type) -> Any:
    if isinstance(value, list | tuple):
        parts = [_swapped(part, table, kind) for part in value]
        return parts if isinstance(value, list) else tuple(parts)
    return table.get(value, value) if isinstance(value, kind) else value


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for part in value for tensor in _tensors(part)]
    return [value] if isinstance(value, Tensor) else []


def _random_like(tensor: Tensor) -> Tensor:
    return torch.empty_like(tensor).uniform_(generator=torch.Generator(tensor.device))


def _layout(tensor: Tensor) -> tuple:
    return tensor.shape, tensor.stride(), tensor.dtype


def _memory(tensor: Tensor) -> object:
    """The same for all views of one tensor. Packed weights show none."""
    return None if tensor.is_mkldnn else tensor.untyped_storage()
