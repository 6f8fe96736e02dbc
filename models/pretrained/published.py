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
        files = sorted(folder.glob("model.safetensors")) or sorted(
            folder.glob("model-*-of-*.safetensors")
        )
        if not files:
            raise EncoderError(
                "the model has no model.safetensors. Pickled weights (.bin, .pt) can run code, so "
                "they are never read: save the model again as safetensors"
            )
        check_size(sum(file.stat().st_size for file in files))
        weights: dict[str, Tensor] = {}
        for file in files:
            try:
                weights |= load_file(file)
            except SafetensorError as error:
                raise EncoderError(f"{file.name} is cut short or damaged: {error}") from error
        return cls(config, weights)

    @property
    def image_config(self) -> dict[str, Any]:
        return self.config.get("vision_config") or self.config

    def network(self, device: torch.device) -> nn.Module:
        """A frozen float32 network. On the CPU it shares its memory with `weights`."""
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
        try:
            config = transformers.AutoConfig.for_model(**settings)
        except StrictDataclassError as error:
            raise EncoderError(f"config.json is malformed: {error.__cause__}") from error
        model = transformers.MODEL_MAPPING[type(config)]
        projecting = f"{model.__name__}WithProjection"  # an image tower of CLIP, published alone
        if (
            projecting in (config.architectures or ())
            and "visual_projection.weight" in self.weights
        ):
            model = getattr(transformers, projecting)
        network, loading = model.from_pretrained(
            None,
            config=config,
            state_dict=dict(self.weights),
            dtype=torch.float32,
            output_loading_info=True,
        )
        # The library would fill these at random, and differently in every worker.
        if missing := sorted(key for key in loading["missing_keys"] if not key.startswith(_UNUSED)):
            raise EncoderError(f"the weights lack {len(missing)} tensors, such as {missing[0]}")
        return network.requires_grad_(False).eval().to(device)


def check_config(config: dict[str, Any]) -> None:
    from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

    kind = str(config.get("model_type"))
    if "AutoModel" in (config.get("auto_map") or ()):
        raise EncoderError("the model needs its own remote code, which is never run; try ONNX")
    if kind not in CONFIG_MAPPING_NAMES or "timm" in kind:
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
