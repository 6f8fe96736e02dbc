"""An ONNX network as a graph of our layers."""

from collections.abc import Sequence
from pathlib import Path

from models.encoder import MALFORMED, EncoderError
from models.image.limits import check_nodes
from models.image.onnx_import.constants import FOLDED, fold, stored_array
from models.image.onnx_import.fusion import fuse
from models.image.onnx_import.network import (
    DOMAINS,
    ImageInput,
    modernised,
    needed_nodes,
    only_output,
    opset_of,
    parse,
)
from models.image.onnx_import.operations import RULES
from models.image.onnx_import.translation import Operation, Translation, Value
from reaas.bounds import Flatten, Graph, Reshape, Transpose

__all__ = ["read_onnx"]


def read_onnx(path: Path, output: str | None = None, shape: Sequence[int] | None = None) -> Graph:
    """Translate what the tensor `output` depends on, for images of this (channels, height, width).

    Raises EncoderError, which names any operation that has no rule.
    """
    model = parse(path)
    check_nodes(len(model.graph.node))
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    image, output = ImageInput.of(model, shape), output or only_output(model)
    nodes, opset = needed_nodes(model, output), opset_of(model)
    translation, first = _start(image)
    known: dict[str, object] = {image.name: first}
    for node in nodes:
        try:
            for name in set(node.input) & stored.keys() - known.keys():
                known[name] = translation.keep(stored_array(stored[name]))
            arguments = [known[name] if name else None for name in node.input]
            made = _translate(translation, Operation(node, arguments, opset))
            known.update(zip(node.output, made if isinstance(made, list) else [made], strict=False))
        except (EncoderError, *MALFORMED) as error:
            cause = f"it needs the tensor {error}" if isinstance(error, KeyError) else error
            raise EncoderError(f"{node.op_type} {node.output[0]!r}: {cause}") from error
    last = known.get(output)
    if not isinstance(last, Value):
        raise EncoderError(f"the tensor {output!r} does not depend on the image")
    if len(last.shape) != 1:
        last = translation.add(Flatten(), last)
    return fuse(translation.graph(), last.number)


def _translate(translation: Translation, operation: Operation) -> object:
    node = operation.node
    if node.domain not in DOMAINS:
        raise EncoderError(f"operations of the domain {node.domain!r} are not supported")
    # These read only the shape, or the type, of their last input.
    read = operation.inputs[:-1] if node.op_type in ("Shape", "CastLike") else operation.inputs
    if not any(isinstance(operand, Value) for operand in read):
        if node.op_type not in FOLDED:
            raise EncoderError("this operation is not supported, even on constants")
        return translation.keep(fold(modernised(operation), translation.batch))
    if node.op_type not in RULES:
        raise EncoderError(
            "this operation is not supported; if it comes after the features, "
            f"cut the network before it with --output {node.input[0]}"
        )
    return RULES[node.op_type](translation, modernised(operation))


def _start(image: ImageInput) -> tuple[Translation, Value]:
    """Begin with an NCHW image, and lay it out as the network's input is."""
    translation, first = Translation(image.shape, image.batch), Value(0, image.shape)
    if image.channels_last:
        return translation, translation.add(Transpose((1, 2, 0)), first)
    if image.layout != image.shape:
        return translation, translation.add(Reshape(image.layout), first)
    return translation, first
