"""The encoder file: safetensors, with one JSON header under the metadata key `reaas`.

The header names a backend, which is a family of encoders.
"""

import hashlib
import json
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

import safetensors.torch
import torch
from safetensors import SafetensorError

from models.encoder import MALFORMED, AnyEncoder, EncoderError, is_out_of_memory
from models.precision import forbid_shortcuts

FORMAT_VERSION = 1


class Backend(NamedTuple):
    """Names of functions, which are imported on first use."""

    # Of (tensors, header, device), from an encoder file.
    reader: str
    # From an encoder to (the encoder to store, its facts).
    examiner: str

    def read(self, *file: Any) -> Any:
        return resolve_name(f"models.{self.reader}")(*file)

    def examine(self, encoder: Any) -> Any:
        return resolve_name(f"models.{self.examiner}")(encoder)


# A file that names no backend has the one that is called as its modality is.
BACKENDS = {
    "image": Backend("image.encoder:ImageEncoder.from_file", "image.examination:examine_graph"),
    "text": Backend("text.files:read_text_encoder", "text.files:examine_text_encoder"),
    "vision": Backend(
        "pretrained.vision:VisionEncoder.from_file", "pretrained.examination:examine_vision"
    ),
    "sentences": Backend(
        "pretrained.sentences:SentenceEncoder.from_file", "pretrained.examination:examine_sentences"
    ),
    "onnxruntime": Backend(
        "pretrained.runtime:RuntimeEncoder.from_file", "pretrained.examination:examine_runtime"
    ),
}


def save_encoder(encoder: AnyEncoder, path: str | Path) -> None:
    Path(path).write_bytes(encoder_bytes(encoder))


def encoder_bytes(encoder: AnyEncoder) -> bytes:
    tensors, header = encoder.to_file()
    header |= {
        "format_version": FORMAT_VERSION,
        "modality": encoder.modality,
        "terms": encoder.terms,
        "provenance": encoder.provenance,
    }
    return safetensors.torch.save(tensors, {"reaas": json.dumps(header, sort_keys=True)})


def encoder_digest(encoder: AnyEncoder) -> str:
    """The SHA-256 of all that decides the features, so the same on every machine."""
    tensors, header = encoder.to_file()
    header.pop("proof", None)
    layout = {name: [str(tensor.dtype), tensor.shape] for name, tensor in tensors.items()}
    digest = hashlib.sha256(json.dumps([encoder.modality, header, layout], sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def load_encoder(source: str | Path | bytes, device: torch.device | str = "cpu") -> Any:
    """Read an encoder of any backend from a path, or from a file's bytes."""
    forbid_shortcuts()
    content = source if isinstance(source, bytes) else Path(source).read_bytes()
    if (device := torch.device(device)).type == "cpu":
        return _read(content, device)
    try:
        return _read(content, device)
    except EncoderError as error:
        fault = error.__cause__ or error
    # A device's faults come as plain RuntimeErrors too, so let the CPU say whose this one is.
    _read(content, torch.device("cpu"))
    raise RuntimeError(f"the encoder file is sound, but {device} failed: {fault}") from fault


def _read(content: bytes, device: torch.device) -> Any:
    try:
        tensors = safetensors.torch.load(content)
        header = _header(content)
        return BACKENDS[header["backend"]].read(tensors, header, device)
    except (SafetensorError, *MALFORMED) as error:
        if is_out_of_memory(error):
            raise
        raise EncoderError(f"the encoder file is damaged: {error!r}") from error


def is_encoder_file(path: Path) -> bool:
    """Whether the file starts as safetensors does: its header's length, then JSON."""
    with path.open("rb") as file:
        start = file.read(9)
    return start[4:] == b"\0\0\0\0{"


def _header(content: bytes) -> dict[str, Any]:
    length = int.from_bytes(content[:8], "little")
    metadata = json.loads(content[8 : 8 + length]).get("__metadata__") or {}
    if "reaas" not in metadata:
        raise EncoderError("this safetensors file holds weights but no network; export it to ONNX")
    header = json.loads(metadata["reaas"])
    if header["format_version"] != FORMAT_VERSION:
        raise EncoderError(
            f"the encoder file has format version {header['format_version']}, "
            f"and this release reads version {FORMAT_VERSION}"
        )
    if header.setdefault("backend", header["modality"]) not in BACKENDS:
        raise EncoderError(f"this release has no encoder of the kind {header['backend']!r}")
    return header
