"""The encoders that `encoders pull` registers. Listing them does not load torch."""

import hashlib
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from models import bundled
from models.encoder import EncoderError

if TYPE_CHECKING:
    from models.registration import PreparedEncoder


@dataclass(frozen=True)
class ReadyMade:
    summary: str
    source: str
    revision: str
    sha256: str  # of its model.safetensors
    terms: str
    settings: dict[str, Any] = field(default_factory=dict)  # as the flags of `encoders add`
    adapter: Path | None = None

    def prepare(self) -> "PreparedEncoder":
        from models.pretrained.adapter import load_adapter
        from models.registration import examined
        from models.sources import open_folder, with_settings

        folder = self._download()
        with (folder / "model.safetensors").open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != self.sha256:
                raise EncoderError(
                    f"the weights of {self.source} do not match their checksum: the download is "
                    f"damaged, or the hub's copy has changed. Remove {folder.parents[1]} to retry"
                )
        encoder = open_folder(folder, {"source": self.source, "revision": folder.name})
        adapter = self.adapter and load_adapter(self.adapter)
        return examined(with_settings(encoder, terms=self.terms, adapter=adapter, **self.settings))

    def _download(self) -> Path:
        """A mirror may hold the main branch alone. The checksum pins the weights even then."""
        from models.sources import download

        try:
            return download(f"{self.source}@{self.revision}")
        except EncoderError:
            folder = download(self.source)
        if folder.name != self.revision:
            note = f"revision {self.revision} could not be had, so this is {folder.name}"
            print(f"Note on {self.source}: {note}", file=sys.stderr)
        return folder


_DINOV2 = (
    "hf:facebook/dinov2-small",
    "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
)
_DINOV2_TERMS = "Apache 2.0 (DINOv2-small, by Meta)"
_ADAPTED_TERMS = f"{_DINOV2_TERMS}; its adapter was trained on Caltech-101"
_ADAPTER = Path(bundled.__file__).with_name("photo-small.adapter.safetensors")

# Each has a card in `models/bundled`. New weights always get a new name.
READY_MADE = {
    "photo-small": ReadyMade(
        "Photographs, certified by noise",
        *_DINOV2,
        _ADAPTED_TERMS,
        {"pooling": "cls+mean"},
        adapter=_ADAPTER,
    ),
    "photo-layers": ReadyMade(
        "Photographs and signs, certified against stickers or by noise",
        *_DINOV2,
        _ADAPTED_TERMS,
        {"size": 112, "pooling": "cls+mean+max", "layers": [6, 9, 12]},
        adapter=_ADAPTER,
    ),
    "photo-224": ReadyMade(
        "Photographs, certified against poisoned training data",
        *_DINOV2,
        _DINOV2_TERMS,
        {"pooling": "cls+mean"},
    ),
    "text-small": ReadyMade(
        "English texts, certified against word edits",
        "hf:sentence-transformers/all-MiniLM-L6-v2",
        "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
        "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db",
        "Apache 2.0 (all-MiniLM-L6-v2, by sentence-transformers)",
    ),
}
