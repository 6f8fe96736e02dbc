"""A hosted classifier's answers, and the folder that a reviewer is handed."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any

import jwt
import numpy as np

from reaas.sdk.results import Results, write_csv

RESULTS_FILE, CERTIFICATES_FILE, KEYS_FILE = "results.csv", "certificates.jsonl", "jwks.json"
# Each is a claim of the row's certificate. A column that is not signed would pass for one that is.
SIGNED_COLUMNS = ("label", "radius", "threat", "method", "failure_probability", "draws")
GUESS_COLUMNS = ("guess", "confidence", "declined")  # signed too; older folders lack them
COLUMNS = ["id", *SIGNED_COLUMNS, "error", *GUESS_COLUMNS]
STATED_LABEL = "stated_label"  # one more column, where the client stated labels
ROWS_PREFIX = "rows:"


@dataclass(frozen=True)
class Prediction:
    """`label` is None if the head abstained, or if the input failed and has an `error`."""

    id: str
    label: str | None
    radius: float | None
    threat: str | None
    failure_probability: float | None
    draws: int | None
    certificate: str | None
    error: str | None
    guess: str | None  # the likeliest class, even without a label
    confidence: float | None  # a calibrated chance that the guess is right, which is not proven
    declined: str | None  # "unsure" or "unknown", where there is no label
    scores: dict[str, float] | None  # the chances of the five likeliest classes


class Predictions(Results):
    """A sequence with a `Prediction` for each input."""

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, position: int) -> Prediction:
        row = self._row(range(len(self))[position])
        return Prediction(*(row.get(part.name) for part in fields(Prediction)))  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Prediction]:
        return (self[position] for position in range(len(self)))

    @property
    def labels(self) -> list[str | None]:
        return [values.get("label") for values in self.values]

    @property
    def radii(self) -> np.ndarray:
        """NaN where an input failed."""
        return self.column("radius")

    @property
    def certificates(self) -> list[str | None]:
        return [values.get("certificate") for values in self.values]

    def claims(self) -> list[dict[str, Any] | None]:
        """What each certificate says. No signature is checked: these came from the service."""
        unchecked = partial(jwt.decode, options={"verify_signature": False})
        return [unchecked(token) if token else None for token in self.certificates]

    def save_folder(self, folder: str | Path, keys: dict[str, Any]) -> None:
        """Write what `reaas check` reads. `keys` are those of `Client.signing_keys`."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        stated = [claims and claims.get(STATED_LABEL) for claims in self.claims()]
        rows = (self._row(place) | {STATED_LABEL: label} for place, label in enumerate(stated))
        write_csv(folder / RESULTS_FILE, [*COLUMNS, STATED_LABEL] if any(stated) else COLUMNS, rows)
        with (folder / CERTIFICATES_FILE).open("w", encoding="utf-8") as file:
            for name, certificate in zip(self.ids, self.certificates, strict=True):
                file.write(json.dumps({"id": name, "certificate": certificate}) + "\n")
        (folder / KEYS_FILE).write_text(json.dumps(keys, indent=2) + "\n")

    def _row(self, position: int) -> dict[str, Any]:
        return self.values[position] | {
            "id": self.ids[position],
            "error": self.errors.get(position),
        }


def rows_reference(ids: Sequence[str], nonce: str | None) -> str:
    """Signed into every certificate of a run: its rows in their order, and which run it was."""
    rows = f"{ROWS_PREFIX}{len(ids)}:{hashlib.sha256(json.dumps([*ids]).encode()).hexdigest()}"
    return f"{rows}:{nonce}" if nonce else rows
