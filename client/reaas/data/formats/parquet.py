"""Parquet files of texts, image files or paths, as the Hugging Face hub has them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from reaas.data.columns import Columns, TableChoices, find_columns
from reaas.data.dataset import (
    MAX_ID_LENGTH,
    MIB,
    Dataset,
    RawInput,
    ReaderLimits,
    size_of,
    streamed,
)
from reaas.data.inputs import oversized, read_image_file
from reaas.data.tables import Row, Table, from_table
from reaas.errors import DataError, InputError, LimitError

_BATCH_BYTES, _BATCH_ROWS = 32 * MIB, 1024


def read_parquet(path: Path, limits: ReaderLimits, choices: TableChoices) -> Dataset:
    """Images are streamed. Texts, labels and ids are held in memory."""
    table = parquet_table(path, limits, choices)
    with _opened(path) as file:
        column = _image_column(file, table.columns)
    if column is None:
        return from_table(path, table, limits)

    def images(positions: Sequence[int]) -> Iterator[RawInput]:
        unpacked = 0
        with _opened(path) as file:
            for cell in _cells(file, column, positions):
                raw = _image(cell, path.parent, limits)
                limits.check_bytes(unpacked := unpacked + size_of(raw))
                yield raw

    return table.dataset("image", streamed(images))


def parquet_table(path: Path, limits: ReaderLimits, choices: TableChoices) -> Table:
    """Every row, without the images that the file holds."""
    with _opened(path) as file:
        groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
        limits.check_count(count := sum(group.num_rows for group in groups))
        limits.check_bytes(sum(group.total_byte_size for group in groups))
        names = file.schema_arrow.names
        columns = find_columns(names, choices)
        read = {role: names[at] for role, at in columns.at.items()}
        if _image_column(file, columns):
            read = {role: read[role] for role in ("label", "id") if role in read}
        rows: list[Row] = [{} for _ in range(count)]
        unpacked = 0
        for role, name in read.items():
            kind = file.schema_arrow.field(name).type
            if kind.num_fields and role == columns.guessed:
                continue
            # Labels may be lists, and `Table.labels` sees whether those are of one.
            if kind.num_fields and not (role == "label" and hasattr(kind, "value_type")):
                raise DataError(f"the column {name!r} holds lists, and not one value a row")
            for row, cell in zip(rows, _cells(file, name, range(count)), strict=True):
                row[role] = text = _as_text(cell)
                if role not in ("text", columns.guessed) and len(text) > MAX_ID_LENGTH:
                    raise LimitError(f"a {role} is longer than {MAX_ID_LENGTH} characters")
                limits.check_bytes(unpacked := unpacked + len(text))
    return Table(columns, rows, [f"row {number}" for number in range(1, count + 1)])


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise DataError("Parquet needs pyarrow: pip install 'reaas[parquet]'") from None
    with path.open("rb") as stream:
        try:
            yield pyarrow.parquet.ParquetFile(
                stream, buffer_size=MIB, pre_buffer=False, page_checksum_verification=True
            )
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise DataError(f"the Parquet file is damaged: {error}") from None


def _image_column(file: Any, columns: Columns) -> str | None:
    """The column of image files, as bytes or as `{"bytes", "path"}`."""
    schema = file.schema_arrow
    if (at := columns.at.get("path")) is None:
        return None
    field = schema.field(at)
    parts = {part.name.removeprefix(field.name): part.type for part in field.flatten()}
    if any(kind.num_fields for kind in parts.values()):
        raise DataError(
            f"the column {field.name!r} holds lists; store each image as a file's bytes"
        )
    return field.name if ".bytes" in parts or "binary" in str(field.type) else None


def _cells(file: Any, name: str, positions: Sequence[int]) -> Iterator[Any]:
    """A column's values at these ascending positions. Groups that hold none are not read."""
    wanted = iter(positions)
    position, end = next(wanted, None), 0
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        start, end = end, end + group.num_rows
        if position is None or position >= end:
            continue
        for batch in file.iter_batches(_rows_at_once(group), [index], [name], False):
            values = batch.column(0)
            while position is not None and position < start + len(values):
                yield values[position - start].as_py()
                position = next(wanted, None)
            start += len(values)
            if position is None or position >= end:
                break
    if position is not None:
        raise ValueError("it lacks the rows that it claims")


def _rows_at_once(group: Any) -> int:
    """Parquet stores a repeated value once, so each row may be as large as its whole group."""
    # A column's own size would be closer, but pyarrow aborts the process if its record is damaged.
    return max(1, min(_BATCH_ROWS, _BATCH_BYTES // max(group.total_byte_size, 1)))


def _as_text(cell: object) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="surrogateescape")
    return "" if cell is None else str(cell)


def _image(cell: Any, folder: Path, limits: ReaderLimits) -> RawInput:
    parts = cell if isinstance(cell, dict) else {"bytes": cell}
    if isinstance(content := parts.get("bytes"), bytes):
        return oversized(len(content), limits) or content
    if isinstance(name := parts.get("path"), str):
        return read_image_file(folder / name, limits)
    return InputError("the row holds no image")
