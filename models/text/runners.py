"""The Feature-API and the F2IPerturb-API on texts. A bad input fails alone."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from models.runners import ChunkRequest, ChunkResult
from models.text.encoder import Rows, TextEncoder
from reaas.errors import InputError

WORDS_PER_BLOCK = 2**14


class ReadsTexts(Protocol):
    """What every text backend has."""

    @property
    def dimension(self) -> int: ...

    def read(self, text: str, limit: int | None = None) -> tuple[Rows, dict[str, Any]]: ...

    def blocks(self, texts: Sequence[Rows]) -> Iterator[list[int]]: ...

    def encode(self, texts: Sequence[Rows]) -> np.ndarray: ...


def run_features(encoder: ReadsTexts, request: ChunkRequest) -> ChunkResult:
    result = ChunkResult.blank(len(request.inputs), encoder.dimension)
    assert result.features is not None
    for read in _read_texts(encoder, request, result):
        positions, texts = np.array(list(read)), list(read.values())
        for block in encoder.blocks(texts):
            request.checkpoint()
            result.features[positions[block]] = encoder.encode([texts[each] for each in block])
    return result


def run_f2iperturb(encoder: TextEncoder, request: ChunkRequest) -> ChunkResult:
    result = ChunkResult.for_radii(request.arguments)
    for block in _read_texts(encoder, request, result):
        feature_radii = [request.arguments[position] for position in block]
        certificates = encoder.certify(list(block.values()), feature_radii)
        for position, certificate in zip(block, certificates, strict=True):
            result.values[position].update(
                radius=certificate.radius,
                method=encoder.method,
                failure_probability=0.0,
                replaceable_words=certificate.replaceable_words,
                all_replaceable=certificate.radius == certificate.replaceable_words,
            )
    return result


def _read_texts(
    encoder: ReadsTexts, request: ChunkRequest, result: ChunkResult
) -> Iterator[dict[int, Rows]]:
    """Yield blocks of texts by position, and write into `result` what was read or went wrong."""
    block: dict[int, Rows] = {}
    held = 0
    for position, text in enumerate(request.inputs):
        if result.errors[position] is not None:
            continue
        try:
            if isinstance(text, InputError):
                raise text
            if not isinstance(text, str):
                raise InputError("this encoder takes texts, not images")
            block[position], result.values[position] = encoder.read(text, request.limits.max_words)
        except InputError as error:
            result.errors[position] = str(error)
            continue
        held += len(block[position])
        if held > WORDS_PER_BLOCK:
            yield block
            request.checkpoint()
            block, held = {}, 0
    if block:
        yield block
