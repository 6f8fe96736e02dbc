"""Rules for the ONNX operations that slide a window, pad an image, or reduce whole axes."""

import math

import numpy as np
import torch
from torch import Tensor

from models.encoder import EncoderError
from models.image.limits import check_matrix
from models.image.onnx_import.constants import reduced_axes
from models.image.onnx_import.selections import extreme_of_two, taken
from models.image.onnx_import.translation import Operation, Translation, Value, weight
from reaas.bounds import Conv, MaxPool, Resample, Reshape, Scale, Shape, Transpose

_HEIGHT_AND_WIDTH = (1, 2)


def convolution(translation: Translation, operation: Operation) -> Value:
    image, kernel = operation.image(), operation.weight(1)
    stride, dilation = (tuple(operation.get(name, (1, 1))) for name in ("strides", "dilations"))
    reach = tuple(
        (taps - 1) * gap + 1 for taps, gap in zip(kernel.shape[2:], dilation, strict=True)
    )
    if tuple(operation.get("kernel_shape", kernel.shape[2:])) != kernel.shape[2:]:
        raise EncoderError("kernel_shape is not the shape of the weights")
    padding = _padding(operation, reach, stride)
    bias, groups = operation.optional_weight(2), operation.get("group", 1)
    return translation.add(Conv(kernel, bias, stride, padding, dilation, groups), image)


def max_pool(translation: Translation, operation: Operation) -> Value:
    kernel, stride, padding, overhang = _pooling(operation)
    padding = (*padding[:2], padding[2] + overhang[0], padding[3] + overhang[1])
    return translation.add(MaxPool(kernel, stride, padding), operation.value())


def average_pool(translation: Translation, operation: Operation) -> Value:
    kernel, stride, padding, overhang = _pooling(operation)
    matrices = []
    for axis, size in enumerate(operation.value().shape[1:]):
        before, after = padding[axis], padding[axis + 2]
        check_matrix(size, before + size + after + overhang[axis])
        starts = torch.arange(
            -before, size + after + overhang[axis] - kernel[axis] + 1, stride[axis]
        )
        offsets = torch.arange(size) - starts[:, None]
        covered = ((offsets >= 0) & (offsets < kernel[axis])).double()
        counts = covered.sum(dim=1)
        if operation.get("count_include_pad", 0):
            counts = (size + after - starts).clamp(max=kernel[axis])
        matrices.append(covered / counts[:, None])
    return translation.add(Resample(*matrices), operation.value())


def pad(translation: Translation, operation: Operation) -> Value:
    image, mode = operation.image(), operation.get("mode", "constant")
    pads, along = np.zeros((2, 4), np.int64), operation.constant(3)
    pads[:, slice(None) if along is None else along] = operation.constant(1, "pads").reshape(2, -1)
    channels_last = bool(pads[:, 1].any())
    if channels_last:
        image, pads = translation.add(Transpose((2, 0, 1)), image), pads[:, [0, 3, 1, 2]]
    if pads[:, :2].any():
        raise EncoderError("only height and width can be padded")
    rows, columns = (_pad_matrix(image.shape[axis - 1], pads[:, axis], mode) for axis in (2, 3))
    image = translation.add(Resample(rows, columns), image)
    fill = operation.constant(2, "value")
    if mode == "constant" and fill is not None and fill.any():
        border = 1 - rows.sum(dim=1)[:, None] * columns.sum(dim=1)
        image = translation.add(Scale(weight(1), border * fill.item()), image)
    return translation.add(Transpose((1, 2, 0)), image) if channels_last else image


def _pad_matrix(size: int, margins: np.ndarray, mode: str) -> Tensor:
    """Negative margins crop."""
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise EncoderError(f"the mode {mode!r} is not supported")
    before, after = margins.tolist()
    check_matrix(size, size + abs(before) + abs(after))
    kept = np.eye(size)[max(-before, 0) : size - max(-after, 0)]
    return weight(np.pad(kept, ((max(before, 0), max(after, 0)), (0, 0)), mode))  # type: ignore[call-overload]


def _padding(operation: Operation, reach: Shape, stride: Shape) -> Shape:
    mode, pads = operation.get("auto_pad") or "NOTSET", tuple(operation.get("pads", (0, 0, 0, 0)))
    if mode not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise EncoderError(f"auto_pad {mode!r} is not supported")
    if mode != "NOTSET" and any(pads):
        raise EncoderError("auto_pad and pads cannot be used together")
    if not mode.startswith("SAME"):
        return pads
    totals = [
        (math.ceil(size / step) - 1) * step + extent - size
        for size, extent, step in zip(operation.value().shape[1:], reach, stride, strict=True)
    ]
    # Runtimes disagree on whether windows that leave this much over start at the edge.
    if min(totals) < -1:
        raise EncoderError(f"auto_pad {mode} is ambiguous with a stride so far above the kernel")
    totals = [max(0, total) for total in totals]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return tuple(less + more if mode == "SAME_UPPER" else more + less)


def _pooling(operation: Operation) -> tuple[Shape, Shape, Shape, Shape]:
    """The kernel, stride and padding, and how far `ceil_mode` lets the last window overhang."""
    if set(operation.get("dilations", [1])) != {1}:
        raise EncoderError("dilated pooling is not supported")
    sizes = operation.image().shape[1:]
    kernel, stride = tuple(operation.get("kernel_shape")), tuple(operation.get("strides", (1, 1)))
    padding, overhang = _padding(operation, kernel, stride), []
    for axis, size in enumerate(sizes):
        last_start = padding[axis] + size + padding[axis + 2] - kernel[axis]
        extra = -last_start % stride[axis]
        starts_inside = last_start + extra < padding[axis] + size
        overhang.append(extra if operation.get("ceil_mode", 0) and starts_inside else 0)
    if any(overhang) and operation.get("auto_pad") == "VALID":
        raise EncoderError("ceil_mode is ambiguous with auto_pad VALID")
    return kernel, stride, padding, tuple(overhang)


def global_max_pool(translation: Translation, operation: Operation) -> Value:
    return _pooled(translation, operation.image(), _HEIGHT_AND_WIDTH, "ReduceMax")


def global_average_pool(translation: Translation, operation: Operation) -> Value:
    return _pooled(translation, operation.image(), _HEIGHT_AND_WIDTH, "ReduceMean")


def reduction(translation: Translation, operation: Operation) -> Value:
    value, kind = operation.value(), operation.node.op_type
    reduced = reduced_axes(operation, 1 + len(value.shape))
    along = tuple(sorted(set(map(value.axis, reduced))))
    if not along:
        return value
    kept = tuple(axis for axis in range(len(value.shape)) if axis not in along)
    sizes = [1 if axis in along else size for axis, size in enumerate(value.shape)]
    results = math.prod(sizes)
    if len(kept) == 1:
        sizes[kept[0]] = -1
    shape = tuple(sizes) if operation.get("keepdims", 1) else tuple(sizes[axis] for axis in kept)
    if len(value.shape) != 3 or 0 in along:
        *rows, columns = (value.shape[axis] for axis in along)
        if (rows, columns) == ([], 2) and kind in ("ReduceMax", "ReduceMin"):
            pair = (taken(translation, value, along[0], [place]) for place in (0, 1))
            found = extreme_of_two(translation, kind == "ReduceMax", *pair)
            return translation.add(Reshape(shape), found)
        # As an image with a channel for each result.
        value = translation.add(Transpose((*kept, *along)), value)
        value = translation.reshaped(value, (results, math.prod(rows), columns))
        along = _HEIGHT_AND_WIDTH
    return translation.add(Reshape(shape), _pooled(translation, value, along, kind))


def _pooled(translation: Translation, image: Value, along: Shape, kind: str) -> Value:
    """Reduce an image's height, its width or both, to 1."""
    if kind == "ReduceMin":
        return translation.negated(
            _pooled(translation, translation.negated(image), along, "ReduceMax")
        )
    if kind == "ReduceMax":
        window = tuple(image.shape[axis] if axis in along else 1 for axis in _HEIGHT_AND_WIDTH)
        return translation.add(MaxPool(window, window), image)

    def matrix(axis: int) -> torch.Tensor:
        size = image.shape[axis]
        if axis in along:
            return weight(np.full((1, size), 1 / size if kind == "ReduceMean" else 1))
        check_matrix(size, size)
        return weight(np.eye(size))

    return translation.add(Resample(*map(matrix, _HEIGHT_AND_WIDTH)), image)
