"""The backend for ONNX networks that the bound engine cannot read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from models.encoder import EncoderError
from models.image.pixels import PixelEncoder
from models.pretrained.pooling import as_tokens, check_pooling, pool
from models.pretrained.sessions import Feed, open_session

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
