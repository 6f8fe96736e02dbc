"""The backend for ONNX networks that the bound engine cannot read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import onnx
import torch
from torch import Tensor

from models.encoder import EncoderError
from models.image.onnx_import.network import ImageInput, needed_nodes, only_output, parse
from models.image.pixels import PixelEncoder
from models.pretrained.pooling import as_tokens, check_pooling, pool
from models.pretrained.sessions import Feed, open_session, try_network

_SETTINGS = ("shape", "pooling", "mean", "std")


@dataclass(frozen=True, eq=False)
class RuntimeEncoder(PixelEncoder):
    """Each image runs alone. A graph may mix a batch's images, as dynamic quantisation does."""

    backend: ClassVar[str] = "onnxruntime"
    block_size: ClassVar[int] = 8
    full_block_size: ClassVar[int] = 1

    network: bytes  # ONNX, with one input and one output
    shape: Sequence[int]
    feed: Feed
    pooling: str | None = None  # None flattens the output
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    terms: str = ""
    provenance: dict[str, Any] = field(default_factory=dict)
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pooling is not None:
            check_pooling(self.pooling)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(self.shape)

    @cached_property
    def dimension(self) -> int:
        return self.forward(torch.zeros(1, *self.input_shape)).shape[1]

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = [self.feed.run(self._session, image) for image in inputs.cpu().numpy()]
        tokens = torch.from_numpy(np.stack(outputs).astype(np.float32))
        if self.pooling is None:
            return tokens.reshape(len(tokens), -1)
        if tokens.ndim < 3:
            raise EncoderError("the output is a vector already, so it takes no --pooling")
        return pool(self.pooling, as_tokens(tokens))

    @cached_property
    def _session(self) -> Any:
        gpu = (self.device.index or 0) if self.device.type == "cuda" else None
        return open_session(self.network, torch.get_num_threads(), gpu)

    def to_file(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        header = {name: getattr(self, name) for name in ("backend", *_SETTINGS)}
        network = torch.frombuffer(bytearray(self.network), dtype=torch.uint8)
        return {"network": network}, header | {"feed": self.feed._asdict()}

    @classmethod
    def from_file(
        cls, tensors: dict[str, Tensor], header: dict[str, Any], device: torch.device
    ) -> "RuntimeEncoder":
        return cls(
            tensors["network"].numpy().tobytes(),
            feed=Feed(**header["feed"]),
            **{name: header[name] for name in (*_SETTINGS, "terms", "provenance")},
            device=device,
        )


def runtime_encoder(path: Path, output: str | None, shape: Sequence[int] | None) -> RuntimeEncoder:
    model = parse(path)
    image, output = ImageInput.of(model, shape), output or only_output(model)
    needed_nodes(model, output)
    if any(tensor.external_data for tensor in _tensors(model)):
        raise EncoderError("a tensor points at another file; save the network as one file")
    if [value.name for value in model.graph.output] != [output]:
        del model.graph.output[:]
        model.graph.output.add(name=output)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(image.element).name
    feed = Feed(dtype, image.channels_last, (image.batch or 1, *image.layout))
    network = model.SerializeToString()
    try_network(network, image.shape, feed)
    return RuntimeEncoder(network, image.shape, feed)


def _tensors(message: Any) -> Iterator[onnx.TensorProto]:
    """Every tensor, however deep in attributes, branches and functions."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for described, value in message.ListFields():
        if described.message_type is not None:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors(part)
