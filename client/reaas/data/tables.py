"""The rows of a table, of whatever format, as texts or as the image files that they name."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from reaas.data.columns import Columns, NoInputColumn
from reaas.data.dataset import (
    AmbiguousLabels,
    Dataset,
    Modality,
    RawInput,
    Reader,
    ReaderLimits,
    checked_ids,
    counted,
    listed,
    one_by_one,
    quoted,
)
from reaas.data.inputs import checked_text, names_an_image, read_image_file, tidy_name
from reaas.data.labels import checked_labels, joined_labels
from reaas.errors import DataError, InputError

# A row's cells by their role: `text`, `path`, `label` or `id`.
Row = dict[str, str]
_ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+\d\d|\d{15}0+")
_ABSOLUTE = re.compile(r"/|\w+:/")


@dataclass(frozen=True)
class Table:
    columns: Columns
    rows: list[Row]
    places: list[str]  # where each row stands, in words
    one_hot: Sequence[str] = ()  # the columns of ones and zeros that gave the labels, if any did

    def labels(self) -> list[str] | None:
        if rivals := self.columns.rival_labels:
            raise AmbiguousLabels(
                f"each of {quoted(rivals)} could hold the labels; choose one with --label-column"
            )
        cells = [row.get("label", "") for row in self.rows]
        if self.columns.guessed == "label" and not _could_be_classes(cells):
            return None
        labels = checked_labels(cells, self.places)
        if labels is None or not (joined := joined_labels(set(labels))):
            return labels
        if self.columns.label_choice is not None:
            return [joined.get(label, label) for label in labels]
        rows = [place for place, label in zip(self.places, labels, strict=True) if label in joined]
        flag = "choose one class" if self.one_hot else "take each mix as a class"
        raise AmbiguousLabels(
            f"rows have several labels, such as {quoted(sorted(joined), 3)} on {listed(rows, 3)}, "
            f"and a head gives one; keep one a row or, with --label-column, {flag}"
        )

    def dataset(self, modality: Modality, read: Reader, names: list[str] | None = None) -> Dataset:
        """`names` stand in for the ids that are missing."""
        ids = [row.get("id", "").strip() or None for row in self.rows]
        if names is not None:
            ids = [given or name or None for given, name in zip(ids, names, strict=True)]
        self._refuse_repeats(ids)
        error: DataError | None = None
        try:
            if (labels := self.labels()) is None:
                error = DataError(
                    f"none were found in its columns, {quoted(self.columns.names())}; "
                    "if one holds them, name it with --label-column"
                )
        except AmbiguousLabels as doubt:
            labels, error = None, AmbiguousLabels(str(doubt))  # without the frames that it holds
        note = self.note(modality, labelled=labels is not None)
        return Dataset(checked_ids(ids), labels, modality, read, notes=(note,), label_error=error)

    def _refuse_repeats(self, ids: list[str | None]) -> None:
        first: dict[str, str] = {}
        for place, row, name in zip(self.places, self.rows, ids, strict=True):
            if name is None or first.setdefault(name, place) == place:
                continue
            both = f"{first[name]} and {place}"
            if name != row.get("id", "").strip():
                raise DataError(f"{both} name the same image, {name!r}; keep one row for it")
            cause = ", as if a spreadsheet had rounded long ids" if _ROUNDED.fullmatch(name) else ""
            raise DataError(
                f"{both} have the same id, {name!r}{cause}; "
                "mend the ids, or go without them with --id-column none"
            )

    def note(self, modality: Modality, *, labelled: bool) -> str:
        """Which columns were read, and which were passed over."""
        columns = self.columns
        source = "text" if modality == "text" else "path" if "path" in columns.at else "id"
        roles = {f"{modality}s": source, "labels": "label" if labelled else "", "ids": "id"}
        used = {what: columns.name(role) for what, role in roles.items() if role in columns.at}
        read = ", ".join(f"{what} from {name!r}" for what, name in used.items())
        if labelled and self.one_hot:
            read += f", labels from the ones in {quoted(self.one_hot)}"
        unread = [name for name in columns.names() if name not in (*used.values(), *self.one_hot)]
        return f"Columns read: {read}." + (f" Passed over: {quoted(unread)}." if unread else "")


def from_table(file: Path | None, table: Table, limits: ReaderLimits) -> Dataset:
    """Without a `file` the table is a stranger's, and no path in it is looked up."""
    table = settled(file, table)
    rows = table.rows
    if _holds_texts(file, rows):
        if not any(row.get("text", "").strip() for row in rows):
            raise DataError("every text in it is empty")
        return table.dataset("text", one_by_one(lambda position: _text(rows[position], limits)))
    if file is None and not rows:
        raise DataError("it has a header and no rows")
    if file is None:
        raise DataError(
            "it has no column of texts; name one with --text-column. If it lists images, "
            "zip it with them, as metadata.csv"
        )
    names = [file_name(row) for row in rows]
    paths = _locate(file, names)
    missing = [i for i, is_found in enumerate(map(os.path.isfile, paths)) if not is_found]
    named = listed((f"{names[i]!r} ({table.places[i]})" for i in missing), 3)
    if rows and len(missing) == len(rows):
        if "path" not in table.columns.at:
            raise _no_input_column(table.columns)
        raise DataError(
            f"no image in the column {table.columns.name('path')!r} was found: {named}; "
            f"they were sought beside it, in {file.stem}/ and in images/"
        )
    read = one_by_one(lambda position: read_image_file(paths[position], limits))
    dataset = table.dataset("image", read, names)
    if missing:
        return dataset.noting(f"Not found: {counted(len(missing), 'image')}, {named}.")
    return dataset


def _no_input_column(columns: Columns) -> DataError:
    ids = ", and the ids are not the names of images beside it" if "id" in columns.at else ""
    return NoInputColumn(
        f"none of its columns, {quoted(columns.names())}, is known to hold texts or images{ids}; "
        "name one with --text-column or --path-column"
    )


def settled(file: Path | None, table: Table) -> Table:
    """A column that was merely left over holds texts or the names of images, as its values say."""
    if table.columns.guessed != "text":
        return table
    sample = table.rows[:100]
    cells = [row.get("text", "").strip() for row in sample]
    at = dict(table.columns.at)
    position = at.pop("text")
    if _names_images(file, cells):
        at["path"] = position
    elif any(map(str.isalpha, "".join(cells))) and not _names_images(file, map(file_name, sample)):
        return table
    renamed = (row | {"path": row.get("text", "")} for row in table.rows)
    rows = [{role: row[role] for role in at if role in row} for row in renamed]
    return replace(table, columns=replace(table.columns, at=at), rows=rows)


def file_name(row: Row) -> str:
    return row.get("path", row.get("id", "")).strip().replace("\\", "/")


def _could_be_classes(cells: list[str]) -> bool:
    """No row lacks one, and they repeat."""
    return all(map(str.strip, cells)) and 1 < len(set(cells)) <= len(cells) / 2


def _names_images(file: Path | None, cells: Iterable[str]) -> bool:
    names = list(cells)
    suffixed = sum(names_an_image(name) and "://" not in name for name in names)
    found = sum(map(os.path.isfile, _locate(file, names))) if file else 0
    return 2 * max(suffixed, found) > len(names)


def _text(row: Row, limits: ReaderLimits) -> RawInput:
    return checked_text(row["text"], limits) if "text" in row else InputError("it has no text")


def _holds_texts(table: Path | None, rows: list[Row]) -> bool:
    """Beside the paths of images, a text is a caption. Beside other paths, it is the input."""
    if not any("text" in row for row in rows):
        return False
    names = [file_name(row) for row in rows if "path" in row]
    images = [name for name in names if names_an_image(name) and "://" not in name]
    if 2 * len(images) <= len(rows):
        return True
    if table is None or not any(map(os.path.isfile, _locate(table, images))):
        raise DataError(
            f"it has both texts and the paths of images, but {images[0]!r} is not beside it; "
            "mend the paths to read the images, or give --text-column to read the texts"
        )
    return False


def _locate(table: Path, names: list[str]) -> list[Path]:
    """A name without a suffix is sought beside `train.csv`, then in `train/` and `images/`.

    So is the last part of another machine's path, if that tells the images apart.
    """
    last_parts = {name: name.rpartition("/")[2] for name in names}
    are_distinct = len(set(last_parts.values())) == len(last_parts)
    listing = cache(_images_by_name)
    homes = [table.parent, table.parent / table.stem, table.parent / "images"]

    def locate(name: str) -> Path:
        path = table.parent / name
        if os.path.isfile(path):  # noqa: PTH113
            return path
        sought = last_parts[name] if are_distinct and _ABSOLUTE.match(name) else name
        for wanted in (home / sought for home in homes):
            found = listing(wanted.parent).get(tidy_name(wanted.name), [])
            if len(found) > 1:
                raise DataError(f"{name!r} may be {' or '.join(found)}; give it its suffix")
            if found:
                return wanted.with_name(found[0])
        return path

    return [locate(name) for name in names]


def _images_by_name(folder: Path) -> dict[str, list[str]]:
    """A folder's images under their names, with the suffix and without."""
    found = defaultdict(list)
    try:
        names = sorted(path.name for path in folder.iterdir())
    except (OSError, ValueError):  # the inputs will fail by name
        return {}
    for name in filter(names_an_image, names):
        found[tidy_name(name)].append(name)
        found[tidy_name(name.rpartition(".")[0])].append(name)
    return found
