"""The words that a run has bought, and the file that keeps them for the next run."""

import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from reaas import schemas
from reaas.certification.purchases import Purchases
from reaas.data.dataset import Dataset, one_by_one
from reaas.errors import ReaasError
from reaas.words.tokeniser import LONGEST_WORD

WORDS_FILE = "words.npz"
FORMAT_VERSION = 1
# In place of a row of `features`. The text decides the first, and the service the second.
TOO_LONG, UNANSWERED = -1, -2


class WordBank:
    """The features of words on one encoder. A run asks the service about a word once."""

    def __init__(self, encoder: schemas.Encoder) -> None:
        self._encoder = encoder
        self._rows: dict[str, int] = {}
        self.features = np.zeros((0, encoder.dimension), np.float32)
        self.unanswered: dict[str, str] = {}  # each with its error; a later run asks again
        self.bought = 0  # in this run

    def __len__(self) -> int:
        return len(self._rows)

    def missing(self, words: Iterable[str]) -> list[str]:
        """Sorted, so that their order tells the service nothing of any text."""
        new = set(words).difference(self._rows, self.unanswered)
        return sorted(word for word in new if len(word) <= LONGEST_WORD)

    def rows(self, words: Sequence[str]) -> np.ndarray:
        absent = (TOO_LONG if len(word) > LONGEST_WORD else UNANSWERED for word in words)
        return np.fromiter(map(self._rows.get, words, absent), np.int64, len(words))

    def buy(
        self, purchases: Purchases, label: str, words: Iterable[str], for_training: bool = False
    ) -> None:
        """Get the features that are missing."""
        if not (new := self.missing(words)):
            return
        inputs = Dataset([*map(str, range(len(new)))], None, "text", one_by_one(new.__getitem__))
        results = purchases.buy(label, "features", inputs, for_training=for_training)
        answered = np.zeros(len(new), bool)
        if results.features is not None:
            answered = np.isfinite(results.features).all(axis=1)
            self._add(
                [new[position] for position in np.flatnonzero(answered)], results.features[answered]
            )
            self.bought += int(answered.sum())
        for position in np.flatnonzero(~answered).tolist():
            self.unanswered[new[position]] = results.errors.get(
                position, "its features are not finite"
            )
        if not self._rows:
            raise ReaasError(f"the service answered for no word: {self.unanswered[new[0]]}")

    def save(self, folder: Path) -> None:
        draft = folder / f".{WORDS_FILE}.draft"
        with draft.open("wb") as file:
            np.savez(
                file,
                format_version=FORMAT_VERSION,
                encoder_digest=self._encoder.digest,
                words=np.frombuffer("\n".join(self._rows).encode(), np.uint8),
                features=self.features,
            )
        draft.replace(folder / WORDS_FILE)

    def load(self, folder: Path) -> None:
        """Take in the words of a saved run. Those already held keep their features."""
        path = folder / WORDS_FILE
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as saved:
                if (version := saved["format_version"].item()) != FORMAT_VERSION:
                    raise ValueError(f"its format is {version}, not {FORMAT_VERSION}")
                if (digest := saved["encoder_digest"].item()) != self._encoder.digest:
                    raise ValueError(f"they are of encoder {digest}, not {self._encoder.name}")
                words, features = saved["words"].tobytes().decode().split(), saved["features"]
            fits = features.shape == (len(words), self._encoder.dimension)
            if not fits or len(set(words)) < len(words) or not np.isfinite(features).all():
                raise ValueError("its words do not match its features")
        except (OSError, EOFError, LookupError, TypeError, ValueError, zipfile.BadZipFile) as error:
            raise ReaasError(f"the words in {path} cannot be used: {error}") from error
        wanted = set(self.missing(words))
        new = [row for row, word in enumerate(words) if word in wanted]
        self._add([words[row] for row in new], features[new])

    def _add(self, words: list[str], features: np.ndarray) -> None:
        self._rows |= {word: row for row, word in enumerate(words, start=len(self._rows))}
        self.features = np.concatenate([self.features, np.asarray(features, np.float32)])
