"""The synonym table: as a provider's file, and as tensors."""

import json
from pathlib import Path

import torch
from torch import Tensor

from reaas.errors import DataError
from reaas.words.lexicon import Lexicon

EXAMPLE = '{"good": ["nice", "decent"]}'


def read_synonyms(path: Path | str) -> dict[str, list[str]]:
    """Read a JSON object from words to lists of words. A repeated word keeps all its lists."""
    try:
        pairs = json.loads(Path(path).read_bytes(), object_pairs_hook=tuple)
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not JSON like {EXAMPLE}: {error}") from error
    if not isinstance(pairs, tuple):
        raise DataError(f"{path} must hold one JSON object, like {EXAMPLE}")
    table: dict[str, list[str]] = {}
    for word, synonyms in pairs:
        if not (isinstance(synonyms, list) and all(isinstance(each, str) for each in synonyms)):
            raise DataError(f"{path}: the synonyms of {word[:40]!r} must be a list of words")
        table.setdefault(word, []).extend(synonyms)
    if not any(table.values()):
        raise DataError(f"{path} lists no synonyms")
    return table


class Substitutions:
    """Every allowed replacement as a pair of rows, `source` to `target`, sorted by source."""

    def __init__(self, lexicon: Lexicon) -> None:
        rows = lexicon.rows
        pairs = [(rows[w], rows[s]) for w in rows for s in lexicon.synonyms_of(w)]
        self.source, self.target = torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).T
        self.counts = torch.bincount(self.source, minlength=len(lexicon))
        self._first = self.counts.cumsum(0) - self.counts

    def moves(self, vectors: Tensor) -> Tensor:
        """How each replacement changes its word's vector."""
        return vectors.index_select(0, self.target) - vectors.index_select(0, self.source)

    def worst(self, harm: Tensor) -> Tensor:
        """For each word, the most harm that one of its replacements does, and at least 0."""
        return largest_by_owner(harm, self.source, len(self.counts))

    def within(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Every replacement that a text allows: its position, and its index among the pairs."""
        return ranges(self._first[rows], self.counts[rows])


def ranges(starts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """These ranges laid end to end: which of them each number is from, and the number."""
    owners = torch.repeat_interleave(lengths)
    offsets = starts - (lengths.cumsum(0) - lengths)
    return owners, offsets[owners] + torch.arange(len(owners))


def largest_by_owner(values: Tensor, owners: Tensor, count: int) -> Tensor:
    """Row i is the elementwise maximum of 0 and the rows of `values` whose owner is i."""
    index = owners[:, None].expand_as(values)
    return values.new_zeros(count, values.shape[1]).scatter_reduce(0, index, values, "amax")
