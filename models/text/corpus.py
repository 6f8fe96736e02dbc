"""Labelled texts and a provider's table of synonyms, read and ready for a recipe."""

import hashlib
import json
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from models.text.encoder import Rows
from reaas.data import Dataset
from reaas.errors import DataError, ReaasError
from reaas.words.lexicon import Lexicon
from reaas.words.tokeniser import find_words

# An encoder has one feature a class, and so its table of words has a column for each.
MAX_CLASSES = 256
EXAMPLE = '{"good": ["nice", "decent"]}'


@dataclass(frozen=True, kw_only=True)
class TextSettings:
    # The path of the synonym table.
    synonyms: str | None = None
    max_words: int = 20_000


@dataclass(frozen=True)
class Corpus:
    lexicon: Lexicon
    texts: list[Rows]
    targets: Tensor
    classes: list[str]

    @property
    def lengths(self) -> Tensor:
        return torch.tensor([len(text) for text in self.texts])

    def digest(self) -> str:
        examples = json.dumps([self.texts, self.targets.tolist()]).encode()
        return hashlib.sha256(self.lexicon.to_bytes() + examples).hexdigest()


def read_corpus(data: Dataset, settings: TextSettings) -> Corpus:
    """Leave out unreadable texts, with a warning that names them, and those that have no words."""
    if settings.synonyms is None:
        raise ReaasError("a text recipe needs --synonyms FILE: the replacements to certify against")
    synonyms = read_synonyms(settings.synonyms)
    if data.labels is None:
        raise DataError("this recipe needs labels, of at least two classes")
    texts, labels = [], []
    for name, text, label in zip(data.ids, data, data.labels, strict=True):
        if not isinstance(text, str):
            warnings.warn(f"left out {name}: {text!s}", stacklevel=2)
        elif any(find_words(text)):
            texts.append(text)
            labels.append(label)
    classes = sorted(set(labels))
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise DataError(f"this recipe needs 2 to {MAX_CLASSES} classes, not {len(classes):,}")
    vocabulary = {word[0] for text in texts for word in find_words(text)}
    lexicon = Lexicon(vocabulary, synonyms, settings.max_words)
    targets = torch.tensor([classes.index(label) for label in labels])
    return Corpus(lexicon, [lexicon.read(text).rows for text in texts], targets, classes)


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
