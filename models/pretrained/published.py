"""A model as its publisher saved it, and the `transformers` network that is built from that."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from models.encoder import MAX_FILE_BYTES, EncoderError

WEIGHTS = "model*.safetensors"
# Settings with which the library would fetch or run code that is not its own.
_FOREIGN_CODE = ("auto_map", "attn_implementation", "experts_implementation", "custom_pipelines")
# These fetch a compiled kernel from the hub on a GPU, whatever USE_HUB_KERNELS says.
_FETCH_KERNELS = ("mra", "rwkv", "yoso")
# Of these, as in sentence-transformers, only the encoder runs.
_ENCODERS = {
    "t5": "T5EncoderModel",
    "mt5": "MT5EncoderModel",
    "umt5": "UMT5EncoderModel",
    "longt5": "LongT5EncoderModel",
}
# Never used for features, and absent from many checkpoints.
_UNUSED = ("pooler.", "embeddings.mask_token")


@dataclass(frozen=True, eq=False)
class Published:
    """`weights` keep the publisher's names: the library renames its modules between releases."""

    config: dict[str, Any]
    weights: dict[str, Tensor]

    @classmethod
    def read(cls, folder: Path) -> "Published":
        config = read_json(folder / "config.json")
        check_config(config)
        if (kind := config["model_type"]) in _FETCH_KERNELS:
            raise EncoderError(f"a {kind} model fetches code from the hub, which is never run")
        return cls(config, read_weights(folder))

    @property
    def image_config(self) -> dict[str, Any]:
        return self.config.get("vision_config") or self.config

    @property
    def takes_texts(self) -> bool:
        """A vocabulary alone does not say: BEiT has one of patches, and Whisper for its output."""
        taken = self._model(self._library_config()).main_input_name
        if taken not in ("input_ids", "pixel_values") and "vision_config" not in self.config:
            raise EncoderError(f"the model takes {taken}, and neither texts nor plain images")
        return "vocab_size" in self.image_config and taken != "pixel_values"

    def network(self, device: torch.device) -> nn.Module:
        """A frozen float32 network. On the CPU it shares its memory with `weights`."""
        config = self._library_config()
        try:
            network, loading = self._model(config).from_pretrained(
                None,
                config=config,
                state_dict=dict(self.weights),
                dtype=torch.float32,
                output_loading_info=True,
            )
        except ImportError as error:
            cause = " ".join(str(error).split()).partition(". ")[0]
            raise EncoderError(f"the model needs another library ({cause}); try ONNX") from error
        # The library would fill these at random, and differently in every worker.
        if missing := sorted(key for key in loading["missing_keys"] if not key.startswith(_UNUSED)):
            raise EncoderError(f"the weights lack {len(missing)} tensors, such as {missing[0]}")
        return network.requires_grad_(False).eval().to(device)

    def _library_config(self) -> Any:
        import transformers
        from huggingface_hub.errors import StrictDataclassError

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        check_config(self.config)
        settings = {
            name: value
            for name, value in self.config.items()
            if not name.startswith("_") and name not in _FOREIGN_CODE
        }
        if settings["model_type"] == "vit_mae":
            settings["mask_ratio"] = 0.0  # as published, it drops most patches at random
        try:
            return transformers.AutoConfig.for_model(**settings)
        except StrictDataclassError as error:
            raise EncoderError(f"config.json is malformed: {error.__cause__}") from error

    def _model(self, config: Any) -> Any:
        import transformers

        if config.model_type in _ENCODERS:
            return getattr(transformers, _ENCODERS[config.model_type])
        if type(config) not in transformers.MODEL_MAPPING:
            raise EncoderError(f"transformers has no plain encoder of the type {config.model_type}")
        model = transformers.MODEL_MAPPING[type(config)]
        projecting = f"{model.__name__}WithProjection"  # an image tower of CLIP, published alone
        if (
            projecting in (config.architectures or ())
            and "visual_projection.weight" in self.weights
        ):
            return getattr(transformers, projecting)
        return model


def read_weights(folder: Path) -> dict[str, Tensor]:
    files = sorted(folder.glob("model.safetensors")) or sorted(
        folder.glob("model-*-of-*.safetensors")
    )
    if not files:
        raise EncoderError(
            f"there is no model.safetensors in {folder}. Pickled weights (.bin, .pt) can run code, "
            "so they are never read: save the model again as safetensors"
        )
    check_size(sum(file.stat().st_size for file in files))
    weights: dict[str, Tensor] = {}
    for file in files:
        try:
            weights |= load_file(file)
        except SafetensorError as error:
            raise EncoderError(f"{file.name} is cut short or damaged: {error}") from error
    return weights


def check_config(config: dict[str, Any]) -> None:
    from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

    kind = str(config.get("model_type"))
    if "AutoModel" in (config.get("auto_map") or ()):
        raise EncoderError("the model needs its own remote code, which is never run; try ONNX")
    if "timm" in kind or "pretrained_cfg" in config:
        raise EncoderError(
            "the model is a checkpoint of timm, a library that the service does not have. Export "
            "it to ONNX with num_classes=0, and give its --mean and --std"
        )
    if "model_type" not in config:
        raise EncoderError("config.json names no model_type, so it is no transformers model")
    if kind not in CONFIG_MAPPING_NAMES:
        raise EncoderError(f"transformers has no model of the type {kind!r}; export it to ONNX")
    if config.get("quantization_config"):
        raise EncoderError("quantised models are not served; take the original weights")


def check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise EncoderError(f"the weights pass the limit of {MAX_FILE_BYTES // 2**20:,} MiB")


def read_json(path: Path, default: Any = None) -> Any:
    """The file's content, or `default` where one is given and the file is absent."""
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        if default is None:
            raise EncoderError(f"the model has no {path.name}") from None
        return default
    except ValueError as error:
        raise EncoderError(f"{path.name} is not JSON: {error}") from error
