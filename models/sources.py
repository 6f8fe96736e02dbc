"""Opening an encoder from the hub, a model's folder or an encoder file, with a provider's flags."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from models.encoder import MALFORMED, EncoderError
from models.files import load_encoder
from models.pretrained import hub
from models.pretrained.published import Published
from models.pretrained.sentences import SentenceEncoder
from models.pretrained.vision import VisionEncoder

_TAKERS = {
    "mean": "image encoders",
    "std": "image encoders",
    "size": "image models of transformers; an ONNX file takes --shape",
    "pooling": "models of transformers, and ONNX files that onnxruntime runs",
    "layers": "image models of transformers",
    "precision": "image models of transformers",
    "adapter": "image models of transformers",
}


def open_source(source: str | Path | bytes) -> Any:
    if isinstance(source, bytes):
        return load_encoder(source)
    if str(source).startswith(hub.PREFIX):
        folder = hub.download(str(source))
        return open_folder(folder, {"source": str(source), "revision": folder.name})
    if Path(source).is_dir():
        return open_folder(Path(source), {"source": Path(source).resolve().name})
    return load_encoder(source)


def open_folder(folder: Path, provenance: dict[str, Any]) -> VisionEncoder | SentenceEncoder:
    """A model in the hub's layout."""
    try:
        published = Published.read(folder)
        backend = SentenceEncoder if "vocab_size" in published.image_config else VisionEncoder
        encoder = backend.from_folder(folder, published)
        return replace(encoder, provenance=encoder.provenance | provenance)
    except MALFORMED as error:
        raise EncoderError(f"the model's settings are malformed: {error!r}") from error


def with_settings(encoder: Any, **settings: Any) -> Any:
    """Apply the settings that are not None. An adapter brings its own size."""
    given = {name: value for name, value in settings.items() if value is not None}
    if foreign := sorted(given.keys() - {field.name for field in fields(encoder)}):
        raise EncoderError(f"--{foreign[0]} is for {_TAKERS[foreign[0]]}")
    if "adapter" in given:
        given.setdefault("size", given["adapter"].size)
    if "size" in given:
        given["width"] = None
    return replace(encoder, **given)
