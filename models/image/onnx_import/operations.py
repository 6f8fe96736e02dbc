"""The table of ONNX operations, and the rules for arithmetic, products and layout."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from models.encoder import EncoderError
from models.image.onnx_import import selections, spatial
from models.image.onnx_import.constants import axes, reshaped
from models.image.onnx_import.network import FLOATS, MODERN_OPSET
from models.image.onnx_import.translation import MIXES_IMAGES, Operation, Translation, Value, weight
from reaas.bounds import Add, Flatten, Linear, Reshape, Scale, Transpose


def _identity(translation: Translation, operation: Operation) -> Value:
    return operation.value()


def _dropout(translation: Translation, operation: Operation) -> Value:
    _refuse_training(operation, bool(operation.constant(2)))
    return operation.value()


def _refuse_training(operation: Operation, training: bool) -> None:
    if training or (operation.opset < MODERN_OPSET and not operation.get("is_test", 0)):
        raise EncoderError("export the network in evaluation mode")


def _cast(translation: Translation, operation: Operation) -> Value:
    if operation.get("to") not in FLOATS:
        raise EncoderError("only a cast to floating point is supported")
    return operation.value()


def _gemm(translation: Translation, operation: Operation) -> Value:
    if operation.get("transA", 0):
        raise EncoderError(MIXES_IMAGES)
    matrix = operation.weight(1) if operation.get("transB", 0) else operation.weight(1).T
    bias = operation.optional_weight(2)
    if bias is not None:
        bias = operation.get("beta", 1.0) * bias.expand(1, len(matrix))[0]
    return translation.add(Linear(operation.get("alpha", 1.0) * matrix, bias), operation.value())


def _matmul(translation: Translation, operation: Operation) -> Value:
    value, matrix = operation.value(), operation.weight(1)
    if matrix.ndim != 2:
        raise EncoderError("the second factor must be a matrix")
    return translation.add(Linear(matrix.T.contiguous()), value)


def _batch_norm(translation: Translation, operation: Operation) -> Value:
    _refuse_training(operation, operation.get("training_mode", 0) or len(operation.node.output) > 1)
    value = operation.value()
    shape = (-1, *[1] * (len(value.shape) - 1)) if operation.get("spatial", 1) else value.shape
    gain, bias, mean, variance = (operation.weight(i).reshape(shape) for i in range(1, 5))
    gain = gain / (variance + operation.get("epsilon", 1e-5)).sqrt()
    return translation.add(Scale(gain, bias - mean * gain), value)


def _negate(translation: Translation, operation: Operation) -> Value:
    return translation.negated(operation.value())


def _arithmetic(translation: Translation, operation: Operation) -> Value:
    return _combined(translation, operation.node.op_type, *operation.inputs)


def _sum(translation: Translation, operation: Operation) -> Value:
    """Sum, or Mean. The values go first, so that no two constants meet."""
    terms = sorted(operation.inputs, key=lambda operand: not isinstance(operand, Value))
    total = reduce(lambda a, b: _combined(translation, "Add", a, b), terms)
    is_mean = operation.node.op_type == "Mean"
    return _combined(translation, "Div", total, len(terms)) if is_mean else total


def _combined(translation: Translation, kind: str, left: Any, right: Any) -> Value:
    one, zero, scale = weight(1), weight(0), translation.scale
    match kind, isinstance(left, Value), isinstance(right, Value):
        case "Add", True, True:
            return translation.add(Add(), left, right)
        case "Sub", True, True:
            return translation.add(Add(), left, translation.negated(right))
        case "Add" | "Sub", True, False:
            return scale(left, one, weight(right) * (1 if kind == "Add" else -1))
        case "Add" | "Sub", False, True:
            return scale(right, one if kind == "Add" else -one, weight(left))
        case "Mul" | "Div", True, False:
            return scale(left, weight(right) ** (1 if kind == "Mul" else -1), zero)
        case "Mul", False, True:
            return scale(right, weight(left), zero)
    raise EncoderError("only multiplying or dividing by a constant is supported")


def _flatten(translation: Translation, operation: Operation) -> Value:
    value, axis = operation.value(), operation.get("axis", 1)
    axis += len(value.shape) + 1 if axis < 0 else 0
    if math.prod((translation.batch, *value.shape)[:axis]) != translation.batch:
        raise EncoderError(MIXES_IMAGES)
    return translation.add(Flatten(), value)


def _reshape(translation: Translation, operation: Operation) -> Value:
    value = operation.value()
    first, *rest = reshaped((translation.batch, *value.shape), operation)
    # Exporters often write a batch of 1 into a network whose batch is otherwise free.
    if first not in (translation.batch, translation.fixed_batch or 1, -1) or not rest:
        raise EncoderError(MIXES_IMAGES)
    wanted, size = math.prod(rest), math.prod(value.shape)
    if abs(wanted) > size or (first == -1 and wanted != size):
        raise EncoderError(MIXES_IMAGES)
    return translation.add(Reshape(tuple(rest)), value)


def _squeeze(translation: Translation, operation: Operation) -> Value:
    value = operation.value()
    shape = (translation.batch, *value.shape)
    dropped = {axis % len(shape) for axis in axes(operation)}
    if 0 in dropped:
        raise EncoderError(MIXES_IMAGES)
    dropped = dropped or {axis for axis, size in enumerate(shape) if size == 1}
    kept = tuple(size for axis, size in enumerate(shape) if axis and axis not in dropped)
    if 0 in dropped and len(kept) > 1:  # later operations would count their axes from another
        raise EncoderError("without `axes` it drops the batch's axis too")
    return translation.add(Reshape(kept), value)


def _unsqueeze(translation: Translation, operation: Operation) -> Value:
    value = operation.value()
    first, *rest = np.expand_dims(np.empty((0, *value.shape)), axes(operation)).shape
    if first:
        raise EncoderError(MIXES_IMAGES)
    return translation.add(Reshape(tuple(rest)), value)


def _transpose(translation: Translation, operation: Operation) -> Value:
    first, *rest = operation.get("perm", [-1])
    if first != 0:
        raise EncoderError(MIXES_IMAGES)
    return translation.add(Transpose(tuple(axis - 1 for axis in rest)), operation.value())


RULES: dict[str, Callable[[Translation, Operation], Value | list[Value]]] = {
    "Abs": selections.absolute,
    "Add": _arithmetic,
    "AveragePool": spatial.average_pool,
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "Clip": selections.clip,
    "Concat": selections.concat,
    "Conv": spatial.convolution,
    "Div": _arithmetic,
    "Dropout": _dropout,
    "Flatten": _flatten,
    "Gather": selections.gather,
    "Gemm": _gemm,
    "GlobalAveragePool": spatial.global_average_pool,
    "GlobalMaxPool": spatial.global_max_pool,
    "HardSigmoid": selections.hard_sigmoid,
    "Identity": _identity,
    "LeakyRelu": selections.leaky_relu,
    "MatMul": _matmul,
    "Max": selections.extreme,
    "MaxPool": spatial.max_pool,
    "Mean": _sum,
    "Min": selections.extreme,
    "Mul": _arithmetic,
    "Neg": _negate,
    "PRelu": selections.parametric_relu,
    "Pad": spatial.pad,
    "ReduceMax": spatial.reduction,
    "ReduceMean": spatial.reduction,
    "ReduceMin": spatial.reduction,
    "ReduceSum": spatial.reduction,
    "Relu": selections.relu,
    "Reshape": _reshape,
    "Slice": selections.slice_,
    "Split": selections.split,
    "Squeeze": _squeeze,
    "Sub": _arithmetic,
    "Sum": _sum,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
