"""Checking a stranger's head file, without torch, and what is known of it afterwards.

Only the shapes of network that `reaas certify` trains are let in. Their bounds are the tested ones,
and their cost follows from their widths.
"""

import json
import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated, Any, Literal

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError
from safetensors import SafetensorError, deserialize

from reaas.certification.head_format import HEADER_KEY, PLAIN_PREFIX, header_text
from reaas.certification.plain import MOST_UNKNOWN, PlainHead
from reaas.errors import DataError, LimitError
from reaas.schemas.base import Name

MAX_LAYERS, MAX_WIDTH, MAX_CLASSES = 15, 1024, 1000
MAX_HEADER_BYTES = 1 << 20
_SECONDS_A_MULTIPLY_ADD = 1e-10
_FLOATS = {"F16": "<f2", "F32": "<f4", "F64": "<f8"}


@dataclass(frozen=True)
class HeadFacts:
    """The service stores these, and prices a prediction by them."""

    certifier: str
    classes: list[str]
    encoder_digest: str
    widths: list[int]  # of the features, and after each linear layer
    radius: float | None  # that it was trained for, where its answers depend on that
    settings: dict[str, Any] = field(default_factory=dict)  # those that its method checked
    has_plain_head: bool = False

    @property
    def seconds(self) -> float:
        """For one pass through it."""
        multiply_adds = sum(before * after for before, after in pairwise(self.widths))
        return multiply_adds * _SECONDS_A_MULTIPLY_ADD


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _Node(_Strict):
    layer: Literal["Linear", "ReLU", "MaxMin"]
    inputs: list[int]
    settings: dict[Literal["bias"], None]


class _Graph(_Strict):
    input_shape: Annotated[list[int], Field(min_length=1, max_length=1)]
    nodes: Annotated[list[_Node], Field(min_length=1, max_length=MAX_LAYERS)]


class _Header(_Strict):
    format_version: Literal[1]
    kind: Name
    certifier: Name
    classes: Annotated[list[Name], Field(min_length=2, max_length=MAX_CLASSES)]
    graph: _Graph
    settings: dict[str, JsonValue] = {}
    validation: dict[str, JsonValue] = {}
    encoder_digest: Name | None = None


class HeadFile:
    """A method takes out each tensor and setting that it knows. A tensor left over is refused."""

    def __init__(self, content: bytes) -> None:
        if MAX_HEADER_BYTES < int.from_bytes(content[:8], "little") < len(content):
            raise LimitError(f"the head's header passes the limit of {MAX_HEADER_BYTES:,} bytes")
        try:
            self.tensors: dict[str, Any] = dict(deserialize(content))
            # Parsed as the worker will parse it, so that the two cannot read different things.
            self._header = header = _Header.model_validate(json.loads(header_text(content)))
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))[:200] or "header"
            raise DataError(f"this head cannot be hosted: {place}: {first['msg']}") from None
        except (SafetensorError, LookupError, RecursionError, TypeError, ValueError):
            raise DataError(
                "the body is not a head.safetensors, as `reaas certify` saves"
            ) from None
        if len(set(header.classes)) < len(header.classes):
            raise DataError("two of the head's classes have one name")
        self.content, self.certifier, self.classes = content, header.certifier, header.classes
        self.settings, self.layers = header.settings, [node.layer for node in header.graph.nodes]
        self._checked: dict[str, Any] = {}

    def number(self, name: str, least: float = 0, most: float = math.inf) -> float:
        value = self.settings.get(name)
        if not (isinstance(value, float) and least <= value <= most and 0 < value < math.inf):
            limits = f" from {least:g} to {most:g}" if least else " above 0"
            raise DataError(f"the head's {name} must be a decimal number{limits}")
        return self._checked.setdefault(name, value)

    def whole_number(self, name: str, least: int, most: int) -> int:
        value = self.settings.get(name)
        if not (type(value) is int and least <= value <= most):
            raise DataError(f"the head's {name} must be a whole number from {least} to {most:,}")
        return self._checked.setdefault(name, value)

    def class_name(self, name: str) -> str:
        if (value := self.settings.get(name)) not in self.classes:
            raise DataError(f"the head's {name} must be one of its classes")
        return self._checked.setdefault(name, value)

    def take(self, name: str, *columns: int) -> np.ndarray:
        """A vector of finite numbers, or a matrix with these columns."""
        tensor = self.tensors.pop(name, None)
        if tensor is None or not tensor["shape"] or tuple(tensor["shape"][1:]) != columns:
            raise DataError(f"the head's tensor {name!r} is missing, or has the wrong shape")
        if tensor["dtype"] not in _FLOATS:
            raise DataError(f"the head's tensor {name!r} is not one of {', '.join(_FLOATS)}")
        values = np.frombuffer(tensor["data"], _FLOATS[tensor["dtype"]])
        if not float(np.abs(values).max(initial=0)) <= float(np.finfo(np.float32).max):
            raise DataError(f"the head's tensor {name!r} has values that are not finite in float32")
        return values.reshape(tensor["shape"])

    def take_graph(self, voters: int = 1) -> list[int]:
        """Return the widths of a network that has an output for each voter and class."""
        widths, nodes = list(self._header.graph.input_shape), self._header.graph.nodes
        for number, node in enumerate(nodes, start=1):
            is_linear = node.layer == "Linear"
            if node.inputs != [number - 1] or is_linear != number % 2 or len(nodes) % 2 == 0:
                raise DataError(
                    "a head is a chain of linear layers, with ReLU or MaxMin between them"
                )
            if node.settings:
                raise DataError(f"layer {number} of the head must have a bias, and no settings")
            if node.layer == "MaxMin" and widths[-1] % 2:
                raise DataError(f"layer {number} of the head is MaxMin, which needs an even width")
            if is_linear:
                limit = MAX_WIDTH * (voters if number == len(nodes) else 1)
                widths.append(self._take_layer(number, widths[-1], limit))
        if widths[-1] != voters * len(self.classes):
            raise DataError(f"the head has {widths[-1]} outputs for {len(self.classes)} classes")
        return widths

    def rewrite(self, **tensors: np.ndarray) -> None:
        """Have the service keep these tensors in place of those that were sent."""
        kept = safetensors.numpy.load(self.content) | tensors
        self.content = safetensors.numpy.save(kept, {HEADER_KEY: header_text(self.content)})

    def facts(self, widths: list[int]) -> HeadFacts:
        """Once its method has examined it."""
        if has_plain_head := PLAIN_PREFIX + "weight" in self.tensors:
            self._take_plain_head(widths[0])
        if self.tensors:
            raise DataError(f"the head has a tensor that nothing uses, {min(self.tensors)[:100]!r}")
        if (digest := self._header.encoder_digest) is None:
            raise DataError("the head names no encoder: save it with `encoder_digest`")
        radius = self._checked.get("radius")
        return HeadFacts(
            self.certifier, self.classes, digest, widths, radius, self._checked, has_plain_head
        )

    def _take_plain_head(self, dimension: int) -> None:
        columns = {"weight": [dimension], "bias": [], "centres": [dimension], "cut": []}
        plain = PlainHead(
            *(self.take(PLAIN_PREFIX + name, *shape) for name, shape in columns.items())
        )
        if not plain.fits(len(self.classes), dimension):
            raise DataError("the head's plain tensors have the wrong shape")
        if len(plain.centres):  # so that no certificate leaves out that it may decline
            self.number("unknown", most=MOST_UNKNOWN)

    def _take_layer(self, number: int, before: int, limit: int) -> int:
        width = len(self.take(f"{number}.weight", before))
        if width > limit:
            raise LimitError(f"layer {number} is {width:,} wide; the limit is {limit:,}")
        if len(self.take(f"{number}.bias")) != width or not width * before:
            raise DataError(f"layer {number} of the head has the wrong shape")
        return width
