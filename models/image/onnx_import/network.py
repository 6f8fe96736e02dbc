"""An ONNX file: its network, its output, how its input holds an image, and its opset.

An attribute that the rules do not know could change an operation's meaning, so it is refused.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from models.encoder import EncoderError
from models.image.limits import check_activations
from models.image.onnx_import.translation import Operation, Value
from reaas.bounds import Shape

# The rules were checked against every version of their operations up to this opset.
NEWEST_OPSET = 29
# Before this opset, constants were lined up by `axis`, and networks were training by default.
MODERN_OPSET = 7
DOMAINS = ("", "ai.onnx")
FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)

_LINED_UP = ("Add", "Div", "Equal", "Mul", "Pow", "Sub")
_REDUCING = [
    f"Reduce{how}" for how in ("L1", "L2", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
]
_WINDOW = ("auto_pad", "dilations", "kernel_shape", "pads", "strides")
# Those that a rule reads, and those that cannot change the first output of an evaluation.
_ATTRIBUTES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(_LINED_UP, ("axis", "broadcast")),
    **dict.fromkeys(_REDUCING, ("axes", "keepdims", "noop_with_empty_axes")),
    "AveragePool": (*_WINDOW, "ceil_mode", "count_include_pad"),
    "BatchNormalization": ("epsilon", "is_test", "momentum", "spatial", "training_mode"),
    "Cast": ("round_mode", "saturate", "to"),
    "CastLike": ("round_mode", "saturate"),
    "Clip": ("max", "min"),
    "Concat": ("axis",),
    "Constant": ("value", "value_float", "value_floats", "value_int", "value_ints"),
    "ConstantOfShape": ("value",),
    "Conv": (*_WINDOW, "group"),
    "Dropout": ("is_test", "ratio", "seed"),
    "Flatten": ("axis",),
    "Gather": ("axis",),
    "Gemm": ("alpha", "beta", "broadcast", "transA", "transB"),
    "HardSigmoid": ("alpha", "beta"),
    "LeakyRelu": ("alpha",),
    "MaxPool": (*_WINDOW, "ceil_mode", "storage_order"),
    "Mod": ("fmod",),
    "Pad": ("mode", "pads", "value"),
    "Reshape": ("allowzero", "shape"),
    "Shape": ("end", "start"),
    "Slice": ("axes", "ends", "starts"),
    "Split": ("axis", "num_outputs", "split"),
    "Squeeze": ("axes",),
    "Transpose": ("perm",),
    "Unsqueeze": ("axes",),
}


def parse(path: Path) -> onnx.ModelProto:
    try:
        # From bytes, so that nothing follows the paths of other files.
        model = onnx.load_model_from_string(path.read_bytes())
    except Exception as error:  # protobuf's own types, from a package that we do not import
        raise EncoderError(f"{path.name} is neither ONNX nor an encoder file") from error
    if not model.graph.node:
        raise EncoderError(f"{path.name} holds no network")
    return model


def only_output(model: onnx.ModelProto) -> str:
    names = [tensor.name for tensor in model.graph.output]
    if len(names) != 1:
        raise EncoderError(f"the network has the outputs {names}; choose one with --output")
    return names[0]


def needed_nodes(model: onnx.ModelProto, output: str) -> list[onnx.NodeProto]:
    wanted, needed = {output}, []
    for node in reversed(model.graph.node):
        if wanted.intersection(filter(None, node.output)):
            needed.append(node)
            wanted.update(node.input)
    if not needed:
        last = [name for node in model.graph.node[-8:] for name in node.output[:1]]
        raise EncoderError(f"the network has no tensor {output!r}; its last ones are {last}")
    return needed[::-1]


@dataclass(frozen=True)
class ImageInput:
    name: str
    element: int  # an ONNX data type
    batch: int | None
    shape: Shape  # of the image: channels, height, width
    channels_last: bool
    layout: Shape  # of one image in the input

    @classmethod
    def of(cls, model: onnx.ModelProto, given: Sequence[int] | None) -> "ImageInput":
        stored = {tensor.name for tensor in model.graph.initializer}
        inputs = [tensor for tensor in model.graph.input if tensor.name not in stored]
        if any(tensor.name == "input_ids" for tensor in inputs):
            raise EncoderError("a text model needs its tokeniser: give hf:ORG/MODEL or its folder")
        if len(inputs) != 1:
            raise EncoderError(f"the network must have one input, and has {len(inputs)}")
        kind = inputs[0].type.tensor_type
        if kind.elem_type not in FLOATS:
            raise EncoderError("the network's input must be floating point")
        batch, *declared = [axis.dim_value for axis in kind.shape.dim] or [0]
        shape, last, layout = _layout(tuple(declared), given)
        check_activations(math.prod(shape))
        return cls(
            inputs[0].name, kind.elem_type, batch if batch > 0 else None, shape, last, layout
        )


def _layout(declared: Shape, given: Sequence[int] | None) -> tuple[Shape, bool, Shape]:
    channels_last = len(declared) == 3 and declared[2] in (1, 3) and declared[0] not in (1, 3)
    as_image = (declared[2], *declared[:2]) if channels_last else declared
    shape = tuple(given) if given else _guess_shape(as_image)
    if len(shape) != 3 or min(shape) < 1:
        raise EncoderError(f"--shape takes channels, height and width, not {shape}")
    moved = (*shape[1:], shape[0])
    if not declared or _fits(as_image, shape):
        return shape, channels_last, moved if channels_last else shape
    if _fits(declared, moved):
        return shape, True, moved
    is_image = len(as_image) == 3 and min(as_image[1:]) > 1
    if is_image or math.prod(declared) != math.prod(shape):
        raise EncoderError(f"--shape {shape} does not fit the network's input, {declared}")
    return shape, False, declared


def _fits(declared: Shape, shape: Shape) -> bool:
    return len(declared) == 3 and all(a < 1 or a == b for a, b in zip(declared, shape, strict=True))


def _guess_shape(declared: Shape) -> Shape:
    size = math.prod(declared)
    if declared and min(declared) > 0:
        if len(declared) == 3 and declared[0] in (1, 3) and min(declared[1:]) > 1:
            return declared
        if size == max(declared) and math.isqrt(size) ** 2 == size:
            return (1, math.isqrt(size), math.isqrt(size))
        if len(declared) == 2 and min(declared) > 3:
            return (1, *declared)
    shown = tuple(size if size > 0 else "?" for size in declared)
    raise EncoderError(f"the network's input is {shown}; give the image's shape with --shape C,H,W")


def opset_of(model: onnx.ModelProto) -> int:
    """The first files named none."""
    versions = (opset.version for opset in model.opset_import if opset.domain in DOMAINS)
    return max(versions, default=1)


def modernised(operation: Operation) -> Operation:
    """The same operation as the rules expect it, once it is known to hide no other meaning."""
    kind, opset = operation.node.op_type, operation.opset
    if opset > NEWEST_OPSET:
        raise EncoderError(f"opset {opset} is too new; export with opset {NEWEST_OPSET} or older")
    if unknown := operation.attributes.keys() - {"consumed_inputs", *_ATTRIBUTES.get(kind, ())}:
        raise EncoderError(f"the attribute {min(unknown)!r} is not supported")
    if kind == "PRelu" and opset < MODERN_OPSET and np.size(operation.constant(1)) > 1:
        raise EncoderError(f"opset {opset} does not say which axis the slopes are for")
    if kind not in _LINED_UP or "axis" not in operation.attributes:
        return operation
    if opset >= MODERN_OPSET:
        raise EncoderError(f"the attribute 'axis' has no meaning in opset {opset}")
    return _lined_up(operation) if operation.get("broadcast", 0) else operation


def _lined_up(operation: Operation) -> Operation:
    """The second input's axes start at the first one's `axis`, where today they end together."""
    left, right = operation.inputs
    axis = operation.get("axis")
    ranks = [len(operand.shape) + isinstance(operand, Value) for operand in (left, right)]
    missing = ranks[0] - axis - ranks[1]
    if axis < 0 or missing < 0 or (missing and isinstance(right, Value)):
        raise EncoderError(f"broadcasting from axis {axis} is not supported for these shapes")
    if missing:
        right = np.reshape(right, (*right.shape, *[1] * missing))
    return replace(operation, inputs=[left, right])
