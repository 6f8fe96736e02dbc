"""Opening an encoder from the hub, a model's folder or an encoder file, with a provider's flags."""

import sys
from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from models.encoder import MALFORMED, EncoderError
from models.files import load_encoder
from models.pretrained.library import checked_encoder
from models.pretrained.modules import Modules
from models.pretrained.published import Published, check_config, check_size, read_json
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
    "prompt": "text models of transformers",
}
HUB_PREFIX = "hf:"
# Weights as safetensors, settings and tokenisers. Never code or pickles.
_WANTED = ["model.safetensors", "model-*-of-*.safetensors", "*.json", "vocab.txt", "merges.txt"]
_WANTED += ["*.model"]
_WANTED += [f"[0-9]*_*/{name}" for name in _WANTED]  # a module's folder, as 2_Dense
_UNWANTED = ["onnx/*", "openvino/*", "coreml/*"]


def open_source(source: str | Path | bytes) -> Any:
    if isinstance(source, bytes):
        return load_encoder(source)
    if str(source).startswith(HUB_PREFIX):
        folder = download(str(source))
        return open_folder(folder, {"source": str(source), "revision": folder.name})
    if Path(source).is_dir():
        return open_folder(Path(source), {"source": Path(source).resolve().name})
    return load_encoder(source)


def open_folder(folder: Path, provenance: dict[str, Any]) -> VisionEncoder | SentenceEncoder:
    """A model in the hub's layout."""
    try:
        modules = Modules.read(folder)
        published = Published.read(modules.network)
        encoder: VisionEncoder | SentenceEncoder
        if published.takes_texts:
            encoder = SentenceEncoder.from_modules(modules, published)
        elif modules.dense:
            raise EncoderError("Dense modules are served only after a text model")
        else:
            encoder = checked_encoder(modules.network, published)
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


def download(source: str) -> Path:
    """The folder of `hf:ORG/MODEL[@REVISION]` in the hub's cache, once all of it is there."""
    import huggingface_hub as hub
    from huggingface_hub import errors
    from huggingface_hub.utils import disable_progress_bars

    if not sys.stderr.isatty():
        disable_progress_bars()
    name, _, revision = source.removeprefix(HUB_PREFIX).partition("@")
    try:
        commit = _checked_commit(partial(hub.hf_hub_download, name, revision=revision or None))
        wanted = {"revision": commit, "allow_patterns": _WANTED, "ignore_patterns": _UNWANTED}
        if not hub.is_offline_mode():
            files = hub.snapshot_download(name, dry_run=True, **wanted)
            check_size(sum(file.file_size for file in files))
        return Path(hub.snapshot_download(name, **wanted))
    except EncoderError:
        raise
    except errors.HFValidationError as error:
        raise EncoderError(f"{source!r} is not of the form hf:ORG/MODEL[@REVISION]") from error
    except errors.GatedRepoError as error:
        advice = "accept its terms on the hub, and set HF_TOKEN"
        raise EncoderError(f"{name} is gated: {advice}") from error
    except errors.RepositoryNotFoundError as error:
        raise EncoderError(
            f"the hub has no model {name}; if it is private, set HF_TOKEN"
        ) from error
    except errors.RevisionNotFoundError as error:
        raise EncoderError(f"{name} has no revision {revision!r}") from error
    except errors.RemoteEntryNotFoundError as error:
        raise EncoderError(f"{name} has no config.json, so it is no transformers model") from error
    except Exception as error:  # the hub passes on the types of its HTTP libraries
        cause = " ".join(str(error.__cause__ or error).split())[:200]
        raise EncoderError(
            f"{name} could not be downloaded from the hub ({cause}). Try again, or download it "
            "elsewhere and copy the hub's cache, HF_HOME. `encoders add` also takes its folder"
        ) from error


def _checked_commit(fetch: Callable[[str], str]) -> str:
    """Fetch a small file first, so that a model that we cannot run is refused at once.

    Its folder is named after its commit. The rest must come from that one, not from a newer.
    """
    from huggingface_hub.errors import RemoteEntryNotFoundError

    # With its network in 0_Transformer, a model has no config.json, or one of a version alone.
    try:
        path = Path(fetch("config.json"))
    except RemoteEntryNotFoundError:
        return Path(fetch("modules.json")).parent.name
    if "__version__" not in (config := read_json(path)):
        check_config(config)
    return path.parent.name
