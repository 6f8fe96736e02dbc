"""The encoders that ship in the package. Each has a model card beside its file."""

from pathlib import Path

# The first of a modality is its default. New weights always get a new name.
NAMES = ("lipschitz-v1", "pca", "moco-spectral", "sst2-pooled", "cosine")
# These rank below a provider's own encoders, so an upgrade that brings one changes no default.
LAST_RESORTS = ("cosine",)


def bundled_encoders() -> list[tuple[str, Path]]:
    return [(name, Path(__file__).with_name(f"{name}.safetensors")) for name in NAMES]
