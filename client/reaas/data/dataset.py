"""A data set: ids and labels in memory, and inputs that are read only when asked for."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from reaas.errors import DataError, InputError, LimitError

MIB = 2**20
MAX_ID_LENGTH = 1000

Modality = Literal["image", "text"]
# Pixels (height x width x channels), an image file, a text, or an input known to be bad.
RawInput = np.ndarray | bytes | str | InputError
# An array is NHWC, with 1 or 3 channels, and already checked: uint8, or floats in [0, 1].
Batch = np.ndarray | list[RawInput]
# Given ascending positions and a size in bytes, yields those inputs in batches of about that size.
Reader = Callable[[Sequence[int], int], Iterator[Batch]]

_WHOLE_FLOAT = re.compile(r"-?\d{1,15}\.0+|-?\d(\.\d+)?[eE]\+0\d")
# Other pairs of numbers, such as 8,20, may as well be two labels.
_DECIMAL_COMMA = re.compile(r"-?\d+,(00?|50?|25|75)")
_LIST_OF_ONE = re.compile(r"""\[ ?((['"])(?P<quoted>((?!\2).)*)\2|(?P<number>-?[\d.]+))? ?\]""")
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


@dataclass(frozen=True)
class ReaderLimits:
    """What a reader refuses. The defaults are those of an upload."""

    max_inputs: int = 100_000
    max_bytes: int = 2048 * MIB  # once decompressed
    max_pixels: int = 64_000_000
    max_words: int = 20_000
    max_file_bytes: int = 256 * MIB  # one image, or one array that cannot be streamed
    max_line_bytes: int = 32 * MIB
    max_table_bytes: int = 128 * MIB  # a CSV, which is read whole

    def check_count(self, count: int) -> None:
        if count > self.max_inputs:
            raise LimitError(f"there are more than {self.max_inputs:,} inputs, the limit")

    def check_bytes(self, size: int) -> None:
        if size > self.max_bytes:
            raise LimitError(f"it unpacks to {size:,} bytes; the limit is {self.max_bytes:,}")


# One's own data may be far larger than one upload.
LOCAL_LIMITS = ReaderLimits(max_inputs=5_000_000, max_bytes=2**40, max_table_bytes=2**40)


class AmbiguousLabels(DataError):
    """The labels can be read in several ways. That stops only a run that would use them."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """An input without an id of its own has its position as its id."""

    ids: list[str]
    labels: list[str] | None
    modality: Modality
    read: Reader
    name: str | None = None  # for reports; that of its file or folder
    notes: tuple[str, ...] = ()  # sentences on how all of it was read, for the terminal and reports
    label_error: DataError | None = None  # why `labels` is None, where there is more to say
    upload: str | None = None  # on the service: the one that holds these inputs under these ids

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[RawInput]:
        for batch in self.batches():
            yield from batch

    def contents(self) -> str:
        """Such as "1,200 images in 5 classes"."""
        count = counted(len(self), self.modality)
        if self.labels is None:
            return f"{count} without labels"
        return f"{count} in {counted(len(set(self.labels)), 'class', 'classes')}"

    def noting(self, *notes: str) -> "Dataset":
        return replace(self, notes=(*self.notes, *notes))

    def required_labels(self, role: str = "the data") -> list[str]:
        if self.labels is not None:
            return self.labels
        if isinstance(self.label_error, AmbiguousLabels):
            raise AmbiguousLabels(f"{self.name or role}: {self.label_error}")
        cause = self.label_error or "give `labels`, or one folder a class"
        raise DataError(f"{role} has no labels: {cause}")

    def batches(self, max_bytes: int = 4 * MIB) -> Iterator[Batch]:
        """Yield every input in order. Only a batch of one input passes `max_bytes`."""
        return self.read(range(len(self)), max_bytes)

    def first(self, count: int | None) -> "Dataset":
        return self if count is None else self.select(range(len(self))[:count])

    def sample(self, count: int | None, seed: int = 0) -> "Dataset":
        return self.select(np.random.default_rng(seed).permutation(len(self))[:count])

    def select(self, positions: Iterable[int]) -> "Dataset":
        """Return the inputs at these positions, in the order of the data set."""
        kept = sorted({int(position) for position in positions})
        return replace(
            self,
            ids=[self.ids[i] for i in kept],
            labels=None if self.labels is None else [self.labels[i] for i in kept],
            read=lambda wanted, max_bytes: self.read([kept[i] for i in wanted], max_bytes),
        )


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {plural or noun + 's'}"


def listed(names: Iterable[str], most: int = 5) -> str:
    """Such as "line 2, line 7 and 3 more"."""
    every = list(names)
    shown = ", ".join(every[:most])
    return shown if len(every) <= most else f"{shown} and {len(every) - most:,} more"


def quoted(names: Iterable[str], most: int = 20) -> str:
    return listed((repr(name if len(name) <= 60 else f"{name[:60]}...") for name in names), most)


def size_of(raw: RawInput) -> int:
    if isinstance(raw, np.ndarray):
        return raw.nbytes
    return 0 if isinstance(raw, InputError) else len(raw)


def in_batches(inputs: Iterable[RawInput], max_bytes: int) -> Iterator[Batch]:
    batch: list[RawInput] = []
    size = 0
    for raw in inputs:
        if batch and size + size_of(raw) > max_bytes:
            yield batch
            batch, size = [], 0
        batch.append(raw)
        size += size_of(raw)
    if batch:
        yield batch


def streamed(fetch: Callable[[Sequence[int]], Iterable[RawInput]]) -> Reader:
    return lambda positions, max_bytes: in_batches(fetch(positions), max_bytes)


def one_by_one(load: Callable[[int], RawInput]) -> Reader:
    return streamed(lambda positions: map(load, positions))


def is_storable(text: str) -> bool:
    """Say whether UTF-8 and every database can hold this text."""
    return _UNSTORABLE.search(text) is None


def checked_ids(ids: Sequence[str | None]) -> list[str]:
    """Refuse ids that repeat or cannot be stored, and fill the missing ones with positions."""
    seen: dict[str, int] = {}
    for position, name in enumerate(ids):
        if name is None:
            continue
        if len(name) > MAX_ID_LENGTH:
            raise LimitError(f"the id of input {position} passes {MAX_ID_LENGTH} characters")
        if not is_storable(name):
            raise DataError(f"the id {name!r} of input {position} is not valid text")
        if seen.setdefault(name, position) != position:
            raise DataError(f"inputs {seen[name]} and {position} have the same id, {name!r}")
    return filled_ids(ids)


def filled_ids(ids: Sequence[str | None]) -> list[str]:
    """A missing id is its position. Where another input is called "1", position 1 is "1-2"."""
    taken = set(ids)

    def unused(position: int) -> str:
        name, number = str(position), 1
        while name in taken:
            name = f"{position}-{(number := number + 1)}"
        return name

    return [unused(position) if name is None else name for position, name in enumerate(ids)]


def label_text(value: object) -> str:
    """Spell a label one way.

    3, 3.0, "3,0", " 3" and [3] are one class, as are é and e + accent, and any run of spaces.
    """
    text = " ".join(unicodedata.normalize("NFC", str(value)).split())
    if not is_storable(text):
        raise DataError(f"the label {text!r} is not valid text")
    if only := _LIST_OF_ONE.fullmatch(text):
        text = (only["quoted"] or only["number"] or "").strip()
    if _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    return str(int(float(text))) if _WHOLE_FLOAT.fullmatch(text) and float(text) % 1 == 0 else text
