"""Stored tensors, and operations on constants, which are worked out at import.

Each result's size is checked before it is made. ONNX's own evaluator offers no such check.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import onnx

from models.encoder import EncoderError
from models.image.limits import MAX_MULTIPLY_ADDS, check_constant
from models.image.onnx_import.translation import ANY_BATCH, Operation, Value


def stored_array(tensor: onnx.TensorProto) -> np.ndarray:
    if tensor.data_location == onnx.TensorProto.EXTERNAL or tensor.external_data:
        raise EncoderError(
            f"the tensor {tensor.name!r} points at another file; save the network as one file "
            "(torch.onnx.export takes external_data=False)"
        )
    check_constant(math.prod(tensor.dims))
    return onnx.numpy_helper.to_array(tensor)


def fold(operation: Operation, batch: int) -> np.ndarray:
    kind = operation.node.op_type
    if kind == "Shape":
        (source,) = operation.inputs
        shape = source.shape if isinstance(source, np.ndarray) else (batch, *source.shape)
        return np.array(shape[operation.get("start", 0) : operation.get("end")], np.int64)
    with np.errstate(all="ignore"):
        if kind in _ELEMENTWISE:
            check_constant(np.broadcast(*operation.inputs).size)
            return np.asarray(_ELEMENTWISE[kind](*operation.inputs))
        return np.asarray(_OTHERS[kind](operation, *operation.inputs))


def reshaped(shape: tuple[int, ...], operation: Operation) -> list[int]:
    """The target of a Reshape, where 0 copies an axis unless `allowzero` is set."""
    target = operation.constant(1, "shape").tolist()
    if operation.get("allowzero", 0) and 0 in target:
        raise EncoderError("an axis of size 0 is not supported")
    return [shape[axis] if size == 0 else size for axis, size in enumerate(target)]


def axes(operation: Operation) -> tuple[int, ...]:
    found = operation.constant(1, "axes")
    return () if found is None else tuple(found.tolist())


def reduced_axes(operation: Operation, rank: int) -> tuple[int, ...]:
    return axes(operation) or (() if operation.get("noop_with_empty_axes") else tuple(range(rank)))


def slices(operation: Operation, shape: tuple[int, ...]) -> tuple[slice, ...]:
    """What a Slice takes of each axis."""
    starts, ends, along, steps = map(
        operation.constant, range(1, 5), ("starts", "ends", "axes", "")
    )
    index = [slice(None)] * len(shape)
    for i, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        step = 1 if steps is None else int(steps[i])
        axis = i if along is None else along[i]
        if step < 0 and end in (2**31 - 1, 2**63 - 1):
            raise EncoderError("runtimes disagree on a backward slice to the largest integer")
        # Going backwards from before the first value, Python takes nothing and ONNX takes that one.
        index[axis] = slice(max(start, -shape[axis]), end, step)
    return tuple(index)


def split_places(operation: Operation, size: int) -> list[range]:
    """What each output of a Split takes of its axis."""
    given, count = operation.constant(1, "split"), len(operation.node.output)
    if given is None:
        step = math.ceil(size / count)
        sizes = [*[step] * (count - 1), size - step * (count - 1)]
    else:
        sizes = given[: count + 1].tolist()
    counts = {count, len(sizes), operation.get("num_outputs", count)}
    if len(counts) > 1 or sum(sizes) != size or min(sizes) < 1:
        raise EncoderError(f"{count} parts of sizes {sizes[:8]} do not split an axis of {size}")
    return [range(start, end) for start, end in pairwise(accumulate(sizes, initial=0))]


def clip_ends(operation: Operation) -> tuple[Any, Any]:
    return operation.constant(1, "min"), operation.constant(2, "max")


def compact(constant: np.ndarray) -> np.ndarray:
    """With size 1 on every axis along which it does not change, as `zeros_like` does not."""
    for axis in range(constant.ndim):
        first = constant.take([0], axis)
        constant = first if (constant == first).all() else constant
    return constant


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.sign(a) * np.sign(b) * (abs(a) // abs(b)) if a.dtype.kind in "iu" else a / b


def _constant(operation: Operation) -> np.ndarray:
    (value,) = operation.attributes.values()
    return stored_array(value) if isinstance(value, onnx.TensorProto) else np.array(value)


def _filled(operation: Operation, shape: np.ndarray) -> np.ndarray:
    value = operation.get("value")
    return _expand(operation, stored_array(value)[0] if value else np.float32(0), shape)


def _expand(operation: Operation, array: Any, shape: np.ndarray) -> np.ndarray:
    # The network is followed for one image, so a free batch counts as 1.
    sizes = (size // ANY_BATCH if size % ANY_BATCH == 0 else size for size in shape.tolist())
    target = np.broadcast_shapes(array.shape, tuple(sizes))
    check_constant(math.prod(target))
    return np.broadcast_to(array, target)


def _concatenate(operation: Operation, *arrays: np.ndarray) -> np.ndarray:
    check_constant(sum(array.size for array in arrays))
    return np.concatenate(arrays, operation.get("axis", 1))


def _gather(operation: Operation, array: np.ndarray, indices: np.ndarray) -> np.ndarray:
    axis = operation.get("axis", 0)
    check_constant(array.size // array.shape[axis] * indices.size)
    return np.take(array, indices, axis)


def _flatten(operation: Operation, array: np.ndarray) -> np.ndarray:
    return array.reshape(math.prod(array.shape[: operation.get("axis", 1)]), -1)


def _clip(operation: Operation, array: np.ndarray, *_: Any) -> np.ndarray:
    lower, upper = (end if end is None else end.item() for end in clip_ends(operation))
    return np.clip(array, lower, upper)


def _modulo(operation: Operation, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    check_constant(np.broadcast(a, b).size)
    return np.fmod(a, b) if operation.get("fmod", 0) else np.mod(a, b)


def _wide(array: np.ndarray) -> np.ndarray:
    """Sums are taken in float64 and then rounded, so that their order does not show."""
    return array.astype(np.float64) if array.dtype.kind == "f" else array


def _product(operation: Operation, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if max(a.ndim, b.ndim) > 2:
        raise EncoderError("only products of matrices and vectors are supported")
    size = math.prod(a.shape[:-1]) * math.prod(b.shape[1:])
    check_constant(size)
    if size * len(b) > MAX_MULTIPLY_ADDS // 1000:
        raise EncoderError(f"it passes the limit of {MAX_MULTIPLY_ADDS // 1000:,} multiply-adds")
    return np.asarray(_wide(a) @ _wide(b)).astype(a.dtype)


def _reduce(how: Callable[..., Any], operation: Operation, array: np.ndarray, *_: Any) -> Any:
    along, keep = reduced_axes(operation, array.ndim), bool(operation.get("keepdims", 1))
    return np.asarray(how(_wide(array), axis=along, keepdims=keep)).astype(array.dtype)


def _cast(operation: Operation, array: np.ndarray) -> np.ndarray:
    return _as_type(array, onnx.helper.tensor_dtype_to_np_dtype(operation.get("to")))


def _cast_like(operation: Operation, array: np.ndarray, like: np.ndarray | Value) -> np.ndarray:
    return _as_type(array, np.dtype(np.float64) if isinstance(like, Value) else like.dtype)


def _as_type(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind not in "biuf":
        raise EncoderError(f"a cast to {dtype} is not supported")
    if dtype.kind == "f" and array.dtype.kind in "iu" and (array > ANY_BATCH // 2**7).any():
        raise EncoderError("the features would depend on the size of the batch")
    return array.astype(dtype)


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "Div": _divide,
    "Equal": np.equal,
    "Identity": np.asarray,
    "Max": lambda *arrays: reduce(np.maximum, arrays),
    "Min": lambda *arrays: reduce(np.minimum, arrays),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Pow": np.power,
    "Reciprocal": np.reciprocal,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Sum": lambda *arrays: reduce(np.add, arrays),
    "Where": np.where,
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "ReduceL1": lambda array, **along: np.abs(array).sum(**along),
    "ReduceL2": lambda array, **along: np.sqrt(np.square(array).sum(**along)),
    "ReduceMax": np.max,
    "ReduceMean": np.mean,
    "ReduceMin": np.min,
    "ReduceProd": np.prod,
    "ReduceSum": np.sum,
    "ReduceSumSquare": lambda array, **along: np.square(array).sum(**along),
}
_OTHERS: dict[str, Callable[..., Any]] = {
    **{kind: partial(_reduce, how) for kind, how in _REDUCTIONS.items()},
    "Cast": _cast,
    "CastLike": _cast_like,
    "Clip": _clip,
    "Concat": _concatenate,
    "Constant": _constant,
    "ConstantOfShape": _filled,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "MatMul": _product,
    "Mod": _modulo,
    "Reshape": lambda operation, array, *_: array.reshape(reshaped(array.shape, operation)),
    "Slice": lambda operation, array, *_: array[slices(operation, array.shape)],
    "Squeeze": lambda operation, array, *_: array.squeeze(axes(operation) or None),
    "Transpose": lambda operation, array: array.transpose(operation.get("perm")),
    "Unsqueeze": lambda operation, array, *_: np.expand_dims(array, axes(operation)),
}
FOLDED = {"Shape", *_ELEMENTWISE, *_OTHERS}
