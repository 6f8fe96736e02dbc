"""The modules of a sentence-transformers model: where each lies, and its Dense layers."""

import re
from dataclasses import dataclass
from pathlib import Path

import torch.nn.functional as F
from torch import Tensor, nn

from models.encoder import EncoderError
from models.pretrained.published import read_json, read_weights

_KNOWN = {"Transformer", "Pooling", "Dense", "Normalize"}
_ORDER = re.compile(r"Transformer( Pooling( Dense)*)?( Normalize)?")
_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid")


@dataclass(frozen=True, eq=False)
class Dense:
    activation: str
    weights: dict[str, Tensor]

    def __post_init__(self) -> None:
        if self.activation not in _ACTIVATIONS:
            raise EncoderError(f"a Dense module's activation {self.activation!r} is not supported")

    @classmethod
    def read(cls, folder: Path) -> "Dense":
        config = read_json(folder / "config.json")
        ends = {config.get("module_input_name"), config.get("module_output_name")}
        if config.get("use_residual") or not ends <= {None, "sentence_embedding"}:
            raise EncoderError(
                "a Dense module must map the pooled vector to the embedding, with no residual"
            )
        activation = config.get("activation_function", "Tanh")
        return cls(re.sub(r"^torch\.nn\.(\w+\.)*", "", activation), read_weights(folder))

    def __call__(self, features: Tensor) -> Tensor:
        weights = {name: weight.to(features) for name, weight in self.weights.items()}
        features = F.linear(features, weights["linear.weight"], weights.get("linear.bias"))
        return getattr(nn, self.activation)()(features)


@dataclass(frozen=True)
class Modules:
    """A model that lists none is a network alone."""

    root: Path
    network: Path
    pooling: Path | None = None
    dense: tuple[Dense, ...] = ()
    normalised: bool = False

    @classmethod
    def read(cls, root: Path) -> "Modules":
        listed = read_json(root / "modules.json", [])
        if not listed:
            return cls(root, root)
        kinds = [module["type"].rpartition(".")[2] for module in listed]
        if others := set(kinds) - _KNOWN:
            raise EncoderError(f"the model's {min(others)} module is not supported")
        if not _ORDER.fullmatch(" ".join(kinds)):
            raise EncoderError(
                f"the model's modules are {', '.join(kinds)}; they are served only in the order "
                "Transformer, Pooling, Dense, Normalize"
            )
        folders = [_within(root, Path(module["path"])) for module in listed]
        pooling = folders[1] if "Pooling" in kinds else None
        dense = tuple(map(Dense.read, folders[2 : 2 + kinds.count("Dense")]))
        return cls(root, folders[0], pooling, dense, "Normalize" in kinds)


def _within(root: Path, path: Path) -> Path:
    if path.is_absolute() or ".." in path.parts:
        raise EncoderError(f"modules.json points outside the model's folder, at {path}")
    return root / path
