"""The digests by which a report names its data and its classifier."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from reaas.data import Dataset
from reaas.data.inputs import input_sha256
from reaas.errors import DataError, InputError
from reaas.schemas.classifiers import HEAD_FILE

if TYPE_CHECKING:
    from reaas.certification.method import Method


def input_digests(data: Dataset) -> list[str]:
    """Each input's `input_sha256`, as a certificate has it. An unreadable one has none."""
    return ["" if isinstance(raw, InputError) else input_sha256(raw) for raw in data]


def data_digest(inputs: Sequence[str], labels: Sequence[str] | None) -> str:
    """Of every input with its label, as often as it occurs. Ids and order have no part in it."""
    rows = sorted(zip(inputs, labels or [""] * len(inputs), strict=True))
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()


def count_repeats(inputs: Iterable[str]) -> int:
    """How many of these digests are that of an earlier input."""
    known = [*filter(None, inputs)]
    return len(known) - len(set(known))


def classifier_digest(folder: Path, method: "Method") -> str | None:
    """The version that the service gives the folder's head: the SHA-256 of the file it keeps."""
    from reaas.certification.head_file import HeadFile

    if not (folder / HEAD_FILE).is_file():
        return None
    content = (folder / HEAD_FILE).read_bytes()
    with suppress(DataError):  # a head that cannot be hosted still has a digest
        method.examine(file := HeadFile(content))
        content = file.content
    return hashlib.sha256(content).hexdigest()
