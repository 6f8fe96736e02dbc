"""Checking a stranger's head file, without torch, and what is known of it afterwards.

Only the shapes of network that `reaas certify` trains are let in. Their bounds are the tested ones,
and their cost follows from their widths.
"""

import json
import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError
from safetensors import SafetensorError, deserialize
from safetensors.numpy import load, save

from reaas.errors import DataError, LimitError
from reaas.schemas.base import Name
from reaas.schemas.requests import MAX_SIGMA
from reaas.words.voters import HEAD_TOKENISERS

MAX_LAYERS, MAX_WIDTH, MAX_CLASSES, MAX_WORDS = 15, 1024, 1000, 1_000_000
MAX_HEADER_BYTES = 1 << 20
# Far weaker noise would be lost to rounding, and its votes would prove nothing.
LEAST_SIGMA = 1e-4
_FLOATS = {"F16": "<f2", "F32": "<f4", "F64": "<f8"}


@dataclass(frozen=True)
class HeadFacts:
    certifier: str
    classes: list[str]
    encoder_digest: str
    widths: list[int]  # of the features, and after each linear layer
    radius: float | None  # that a head for noise was trained for

    @property
    def multiply_adds(self) -> int:
        return sum(before * after for before, after in pairwise(self.widths))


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
    certifier: Literal["margin", "crown", "smoothing", "noise", "edits"]
    classes: Annotated[list[Name], Field(min_length=2, max_length=MAX_CLASSES)]
    graph: _Graph
    settings: dict[str, JsonValue] = {}
    validation: dict[str, JsonValue] = {}
    encoder_digest: Name | None = None


def examine_head(content: bytes) -> HeadFacts:
    """Raises `DataError` unless a worker can safely load this file and certify with it."""
    header, tensors = _read(content)
    if header.encoder_digest is None:
        raise DataError("the head names no encoder: save it with `encoder_digest`")
    if len(set(header.classes)) < len(header.classes):
        raise DataError("two of the head's classes have one name")
    if header.certifier == "edits":
        _check_words(header, tensors)
    widths = _widths(header, tensors)
    if tensors:
        raise DataError(f"the head has a tensor that nothing uses, {min(tensors)[:100]!r}")
    if widths[-1] != len(header.classes):
        raise DataError(f"the head has {widths[-1]} outputs for {len(header.classes)} classes")
    radius = None
    if header.certifier == "noise":
        _setting(header, "sigma", LEAST_SIGMA, MAX_SIGMA)
        radius = _setting(header, "radius") if "radius" in header.settings else None
    elif header.certifier == "smoothing":
        _setting(header, "sigma")
        if len(widths) < 3 or any(node.layer == "MaxMin" for node in header.graph.nodes):
            raise DataError("a head for smoothing has hidden layers, each followed by ReLU")
    return HeadFacts(header.certifier, header.classes, header.encoder_digest, widths, radius)


def with_sorted_words(content: bytes) -> bytes:
    """An examined file, as it is kept. Older heads list words as their training texts ran."""
    tensors = load(content)
    words = tensors["words"].tobytes().decode().split() if "words" in tensors else []
    if words == sorted(words):
        return content
    order = sorted(range(len(words)), key=words.__getitem__)
    tensors["words"] = np.frombuffer("\n".join(sorted(words)).encode(), np.uint8)
    tensors["word_offsets"] = tensors["word_offsets"][order]
    return save(tensors, {"reaas_head": _description(content)})


def _description(content: bytes) -> str:
    length = int.from_bytes(content[:8], "little")
    return json.loads(content[8 : 8 + length])["__metadata__"]["reaas_head"]


def _read(content: bytes) -> tuple[_Header, dict[str, Any]]:
    length = int.from_bytes(content[:8], "little")
    if MAX_HEADER_BYTES < length < len(content):
        raise LimitError(f"the head's header passes the limit of {MAX_HEADER_BYTES:,} bytes")
    try:
        tensors = dict(deserialize(content))
        # Parsed as the worker will parse it, so that the two cannot read different things.
        return _Header.model_validate(json.loads(_description(content))), tensors
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))[:200] or "header"
        raise DataError(f"this head cannot be hosted: {place}: {first['msg']}") from None
    except (SafetensorError, LookupError, RecursionError, TypeError, ValueError):
        raise DataError("the body is not a head.safetensors, as `reaas certify` saves") from None


def _widths(header: _Header, tensors: dict[str, Any]) -> list[int]:
    """Takes the layers' tensors out."""
    widths, nodes = list(header.graph.input_shape), header.graph.nodes
    for number, node in enumerate(nodes, start=1):
        is_linear = node.layer == "Linear"
        if node.inputs != [number - 1] or is_linear != number % 2 or len(nodes) % 2 == 0:
            raise DataError("a head is a chain of linear layers, with ReLU or MaxMin between them")
        if node.settings:
            raise DataError(f"layer {number} of the head must have a bias, and no settings")
        if node.layer == "MaxMin" and widths[-1] % 2:
            raise DataError(f"layer {number} of the head is MaxMin, which needs an even width")
        if is_linear:
            width = _take(tensors, f"{number}.weight", widths[-1])
            if width > MAX_WIDTH:
                raise LimitError(f"layer {number} is {width:,} wide; the limit is {MAX_WIDTH:,}")
            if _take(tensors, f"{number}.bias") != width or not width * widths[-1]:
                raise DataError(f"layer {number} of the head has the wrong shape")
            widths.append(width)
    return widths


def _check_words(header: _Header, tensors: dict[str, Any]) -> None:
    """Takes the words' tensors out."""
    tokeniser = header.settings.get("tokeniser")
    if not isinstance(tokeniser, int) or tokeniser not in HEAD_TOKENISERS:
        raise DataError(f"the head must be for tokeniser {' or '.join(map(str, HEAD_TOKENISERS))}")
    if (words := tensors.pop("words", None)) is None:
        return
    if (count := _take(tensors, "word_offsets", len(header.classes))) > MAX_WORDS:
        raise LimitError(f"the head knows {count:,} words; the limit is {MAX_WORDS:,}")
    try:
        found = len(bytes(words["data"]).decode().split(maxsplit=count))
    except UnicodeDecodeError:
        found = None
    if words["dtype"] != "U8" or found != count:
        raise DataError("the head's words do not match their offsets")


def _take(tensors: dict[str, Any], name: str, *columns: int) -> int:
    """Check a vector, or a matrix with these columns, and return its length."""
    tensor = tensors.pop(name, None)
    if tensor is None or not tensor["shape"] or tuple(tensor["shape"][1:]) != columns:
        raise DataError(f"the head's tensor {name!r} is missing, or has the wrong shape")
    if tensor["dtype"] not in _FLOATS:
        raise DataError(f"the head's tensor {name!r} is not one of {', '.join(_FLOATS)}")
    values = np.frombuffer(tensor["data"], _FLOATS[tensor["dtype"]])
    if not float(np.abs(values).max(initial=0)) <= float(np.finfo(np.float32).max):
        raise DataError(f"the head's tensor {name!r} has values that are not finite in float32")
    return tensor["shape"][0]


def _setting(header: _Header, name: str, least: float = 0, most: float = math.inf) -> float:
    value = header.settings.get(name)
    if not (isinstance(value, float) and least <= value <= most and 0 < value < math.inf):
        limits = f" from {least:g} to {most:g}" if least else " above 0"
        raise DataError(f"the head's {name} must be a decimal number{limits}")
    return value
