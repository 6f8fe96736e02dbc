"""From a provider's source to the bytes that the service stores, and the facts that it lists."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kinds.facts import EncoderFacts
from models.encoder import EXAMINATION, MAX_FILE_BYTES, AnyEncoder, EncoderError
from models.files import BACKENDS, encoder_bytes, encoder_digest, is_encoder_file
from models.image.encoder import ImageEncoder
from models.image.limits import TooLargeError
from models.pretrained.adapter import load_adapter
from models.sources import HUB_PREFIX, open_source, with_settings

# A smaller file that passes the bound engine's limits asks for far more than it holds.
_LARGE_FILE_BYTES = 2**24


@dataclass(frozen=True)
class PreparedEncoder:
    content: bytes
    digest: str
    modality: str
    terms: str
    facts: EncoderFacts


def prepare_encoder(
    path: str | Path,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    output: str | None = None,
    shape: Sequence[int] | None = None,
    terms: str | None = None,
    *,
    size: int | None = None,
    pooling: str | None = None,
    adapter: Path | None = None,
    **others: Any,
) -> PreparedEncoder:
    """Read an encoder file, ONNX, a model's folder or `hf:ORG/MODEL`. Raises EncoderError."""
    settings: dict[str, Any] = {"mean": mean, "std": std, "terms": terms, "size": size}
    settings |= {"pooling": pooling, "adapter": adapter and load_adapter(adapter), **others}
    if _is_onnx(path):
        return _prepare_onnx(Path(path), output, shape, settings)
    if output is not None or shape is not None:
        raise EncoderError("--output and --shape are for ONNX files")
    return examined(with_settings(open_source(path), **settings))


def examined(encoder: AnyEncoder) -> PreparedEncoder:
    """Prove the encoder's constants and measure its costs, believing nothing that it says."""
    encoder, facts = BACKENDS[encoder.backend].examine(encoder)
    return PreparedEncoder(
        encoder_bytes(encoder),
        encoder_digest(encoder),
        encoder.modality,
        encoder.terms,
        replace(facts, version=EXAMINATION),
    )


def _is_onnx(source: str | Path) -> bool:
    path = Path(source)
    if str(source).startswith(HUB_PREFIX) or path.is_dir():
        return False
    if not path.is_file():
        raise EncoderError(f"{path} is not a file or a folder; for the hub, write hf:ORG/MODEL")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise EncoderError(f"{path.name} passes the limit of {MAX_FILE_BYTES // 2**20:,} MiB")
    return not is_encoder_file(path)


def _prepare_onnx(
    path: Path, output: str | None, shape: Sequence[int] | None, settings: dict[str, Any]
) -> PreparedEncoder:
    """As layers that can be bounded if the bound engine reads it, and else through onnxruntime."""
    from models.image.onnx_import import read_onnx
    from models.pretrained.runtime import runtime_encoder

    provenance = {"source": path.name}
    try:
        graph = ImageEncoder(read_onnx(path, output, shape), provenance=provenance)
        return examined(with_settings(graph, **settings))
    except EncoderError as error:
        too_large = isinstance(error, TooLargeError) or isinstance(error.__cause__, TooLargeError)
        if too_large and path.stat().st_size < _LARGE_FILE_BYTES:
            raise
        unbounded = str(error)
    try:
        network = runtime_encoder(path, output, shape)
        network = replace(network, provenance=provenance | {"unbounded": unbounded})
        return examined(with_settings(network, **settings))
    except EncoderError as error:
        if str(error) in unbounded:
            raise EncoderError(unbounded) from error
        raise EncoderError(f"{unbounded}. Nor can onnxruntime serve it: {error}") from error
