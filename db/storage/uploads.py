"""Stored inputs, in blocks that a worker reads by range."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from datetime import datetime, timedelta
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from sqlalchemy import Connection, bindparam, func, insert, select, text, update

from db.customers import quotas
from db.database import Database, free_key, key_columns, new_id, newest_first, now
from db.errors import not_found
from db.rows import Idempotency, UploadRow
from db.storage.blobs import block_key, store_of
from db.storage.blocks import Block, narrowed, pack_all, unpack
from db.tables import STORING_UPLOAD, blocks, uploads
from reaas.certification.head_file import MAX_CLASSES
from reaas.data import Batch, Dataset, RawInput
from reaas.data.dataset import quoted, streamed
from reaas.errors import DataError
from reaas.progress import printable
from reaas.schemas import Limits
from reaas.schemas.base import LONGEST_NAME

ABANDONED_AFTER = timedelta(minutes=10)  # without a new block

_SHOWN = [uploads.c[field.name] for field in fields(UploadRow)]
_ADD_UPLOAD, _ADD_BLOCK = insert(uploads), insert(blocks)
_OF_UPLOAD = blocks.c.upload_id == bindparam("upload_id")
_FIRST = select(func.max(blocks.c.start)).where(_OF_UPLOAD, blocks.c.start <= bindparam("start"))
_IN_RANGE = (
    _OF_UPLOAD,
    blocks.c.start >= _FIRST.correlate(None).scalar_subquery(),
    blocks.c.start < bindparam("stop"),
)
_BLOCKS = select(blocks).where(*_IN_RANGE).order_by(blocks.c.start)


def store_upload(
    database: Database,
    account_id: int,
    dataset: Dataset,
    limits: Limits,
    idempotency: Idempotency | None,
) -> UploadRow:
    """Store one block a transaction, so that no other writer waits long, and then mark it ready."""
    with database.writing() as connection:
        upload_id = _add(connection, account_id, dataset.modality, 0, now() + ABANDONED_AFTER)
    this = update(uploads).where(uploads.c.id == upload_id)
    sizes, count = [], 0
    try:
        for block in pack_all(dataset, limits.max_pixels):
            with database.writing() as connection:
                quotas.lock_account(connection, account_id)
                standing = quotas.read_standing(connection, account_id)
                quotas.admit_bytes(standing, block.stored_bytes, limits)
                grown = uploads.c.bytes + block.stored_bytes
                connection.execute(this.values(bytes=grown, expires_at=now() + ABANDONED_AFTER))
                _add_block(connection, upload_id, count, block)
                holding = quotas.Holding(stored_bytes=block.stored_bytes)
                quotas.add_holding(connection, account_id, holding)
            sizes.append(block.sizes.tobytes())
            count += len(block.ids)
        with database.writing() as connection:
            quotas.lock_account(connection, account_id)
            if idempotency and (twin := find_repeat(connection, account_id, idempotency)):
                connection.execute(this.values(expires_at=now()))
                return twin
            if idempotency:
                free_key(connection, uploads, account_id, idempotency.key)
            found = key_columns(idempotency) | _labels_and_notes(dataset)
            ready = this.values(ready=True, count=count, sizes=b"".join(sizes), **found)
            expiry = now() + timedelta(days=limits.retention_days)
            stored = ready.values(expires_at=expiry).returning(*_SHOWN)
            return UploadRow.of(connection.execute(stored).one())
    except Exception:
        with database.writing() as connection:
            connection.execute(this.values(expires_at=now()))
        raise


def store_inline(
    connection: Connection, account_id: int, modality: str, content: Sequence[Block]
) -> str:
    """Store a request's own inputs. They are born expired, so only their job keeps them."""
    count = sum(len(block.ids) for block in content)
    upload_id, start = _add(connection, account_id, modality, count, now()), 0
    for block in content:
        _add_block(connection, upload_id, start, block)
        start += len(block.ids)
    return upload_id


def find_repeat(
    connection: Connection, account_id: int, idempotency: Idempotency
) -> UploadRow | None:
    holder = _usable(account_id).filter_by(idempotency_key=bindparam("key"))
    found = connection.execute(holder.add_columns(uploads.c.fingerprint), {"key": idempotency.key})
    row = idempotency.repeated(found.first())
    return UploadRow.of(row) if row else None


def get_upload(
    connection: Connection, account_id: int, upload_id: str, hold: bool = False
) -> UploadRow:
    """With `hold`, the sweep leaves the upload alone until the transaction ends."""
    query = _usable(account_id).filter_by(id=upload_id)
    upload = connection.execute(query.with_for_update(read=True) if hold else query).first()
    if upload is None:
        raise not_found("upload", upload_id)
    return UploadRow.of(upload)


def read_sizes(connection: Connection, upload_id: str) -> np.ndarray:
    sizes = connection.scalar(select(uploads.c.sizes).filter_by(id=upload_id))
    if sizes is None:
        raise not_found("upload", upload_id)
    return np.frombuffer(sizes, "<u4")


def list_uploads(
    connection: Connection, account_id: int, cursor: str | None, limit: int
) -> tuple[list[UploadRow], str | None]:
    return newest_first(connection, UploadRow, _usable(account_id), cursor, limit)


def largest_uploads(connection: Connection, account_id: int, limit: int) -> list[UploadRow]:
    query = _usable(account_id).where(text(STORING_UPLOAD)).order_by(uploads.c.bytes.desc())
    return [UploadRow.of(row) for row in connection.execute(query.limit(limit))]


def delete_upload(connection: Connection, account_id: int, upload_id: str) -> None:
    get_upload(connection, account_id, upload_id)
    connection.execute(update(uploads).filter_by(id=upload_id).values(expires_at=now()))


def read_range(
    connection: Connection, upload_id: str, start: int, stop: int
) -> tuple[list[str], Batch]:
    """The ids and inputs from `start` up to `stop`, less any that the sweep has just removed."""
    ids, parts = [], []
    wanted = {"upload_id": upload_id, "start": start, "stop": stop}
    for row in connection.execute(_BLOCKS, wanted).all():
        first, last = max(start, row.start) - row.start, min(stop, row.stop) - row.start
        layout, part = narrowed(row.layout, first, last)
        key = block_key(upload_id, row.start)
        found = store_of(connection).get(connection, [key], part) if part else {key: b""}
        if key in found:
            ids += row.ids[first:last]
            parts.append(unpack(layout, found[key]))
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    if len(arrays) == len(parts) and len({(array.dtype, array.shape[1:]) for array in arrays}) == 1:
        return ids, np.concatenate(arrays)
    return ids, [raw for part in parts for raw in part]


def read_each(connection: Connection, upload_id: str) -> Iterator[RawInput]:
    """The inputs in order, holding one block at a time."""
    ranges = select(blocks.c.start, blocks.c.stop).filter_by(upload_id=upload_id)
    for start, stop in connection.execute(ranges.order_by(blocks.c.start)).all():
        yield from read_range(connection, upload_id, start, stop)[1]


def read_ids(connection: Connection, upload_id: str, start: int, stop: int) -> list[str]:
    query = _BLOCKS.with_only_columns(blocks.c.start, blocks.c.ids)
    rows = connection.execute(query, {"upload_id": upload_id, "start": start, "stop": stop})
    return [name for first, ids in rows for name in ids[max(start - first, 0) : stop - first]]


def read_scattered(
    connection: Connection, upload_id: str, indices: Sequence[int]
) -> list[tuple[str, RawInput]]:
    """The ids and inputs at these indices, reading only their own bytes. Fewer, after a sweep."""
    found: dict[int, tuple[str, RawInput]] = {}
    for _, neighbours in groupby(enumerate(sorted(set(indices))), lambda pair: pair[1] - pair[0]):
        run = [index for _, index in neighbours]
        ids, inputs = read_range(connection, upload_id, run[0], run[-1] + 1)
        found |= zip(run, zip(ids, inputs, strict=True), strict=False)
    return [found[index] for index in indices if index in found]


def read_selected(
    connection: Connection, upload_id: str, indices: Sequence[int]
) -> tuple[list[str], Batch]:
    """As `read_range`, at ascending indices. Each block is read once."""
    wanted = {"upload_id": upload_id, "start": indices[0], "stop": indices[-1] + 1}
    starts = connection.scalars(_BLOCKS.with_only_columns(blocks.c.start), wanted).all()
    ids, inputs = list[str](), list[RawInput]()
    for _, neighbours in groupby(indices, partial(bisect_right, starts)):
        run = list(neighbours)
        names, batch = read_range(connection, upload_id, run[0], run[-1] + 1)
        kept = [index - run[0] for index in run] if names else []
        ids += [names[place] for place in kept]
        inputs.extend(batch[kept] if isinstance(batch, np.ndarray) else [batch[i] for i in kept])
    return ids, inputs


def open_upload(database: Database, upload_id: str, checkpoint: Callable[[], None]) -> Dataset:
    """An upload as the data set that it was. `checkpoint` is called between its reads."""
    with database.reading() as connection:
        upload = connection.execute(select(uploads).filter_by(id=upload_id)).first()
        count = upload._mapping["count"] if upload else 0
        ids = read_ids(connection, upload_id, 0, count)
        query = select(blocks.c.start).filter_by(upload_id=upload_id).order_by(blocks.c.start)
        starts = connection.scalars(query).all()
    if upload is None or len(ids) < count:
        raise not_found("upload", upload_id)

    def fetch(positions: Sequence[int]) -> Iterator[RawInput]:
        for _, neighbours in groupby(positions, partial(bisect_right, starts)):
            checkpoint()
            run = list(neighbours)
            with database.reading() as connection:
                _, inputs = read_selected(connection, upload_id, run)
            if len(inputs) < len(run):
                raise not_found("upload", upload_id)
            yield from inputs

    classes, name = sorted(upload.classes or ()), upload.name or upload_id
    labels = upload.labels and [classes[number] for number in np.frombuffer(upload.labels, "<u2")]
    notes = tuple(f"{name}: {note}" for note in upload.notes or ())
    error = upload.label_error and DataError(upload.label_error)
    return Dataset(ids, labels, upload.modality, streamed(fetch), name, notes, error, upload_id)


def _labels_and_notes(dataset: Dataset) -> dict[str, Any]:
    """Labels that no hosted head could have are not kept, so a list of uploads stays small."""
    counts = dict(sorted(Counter(dataset.labels or ()).items()))
    error = dataset.label_error and str(dataset.label_error)
    if len(counts) > MAX_CLASSES:
        error = f"there are {len(counts):,} classes, and a hosted head may have {MAX_CLASSES:,}"
    for label in counts:
        if not 0 < len(label) <= LONGEST_NAME or min(label) < " ":
            error = f"the label {quoted([label])} is not 1 to {LONGEST_NAME} printable characters"
    found: dict[str, Any] = {"name": dataset.name, "notes": [*map(printable, dataset.notes)]}
    if error or not counts:
        return found | {"label_error": error and printable(error)}
    numbers = {label: number for number, label in enumerate(counts)}
    labels = np.array([numbers[label] for label in dataset.labels or ()], "<u2")
    return found | {"classes": counts, "labels": labels.tobytes()}


def _usable(account_id: int) -> Any:
    usable = select(*_SHOWN).filter_by(account_id=account_id, ready=True)
    return usable.where(uploads.c.expires_at > now())


def _add(
    connection: Connection, account_id: int, modality: str, count: int, expiry: datetime
) -> str:
    row = {
        "id": (upload_id := new_id("upl")),
        "account_id": account_id,
        "modality": modality,
        "count": count,
        "bytes": 0,
        "sizes": b"",
        "ready": False,
        "created_at": now(),
        "expires_at": expiry,
    }
    connection.execute(_ADD_UPLOAD, row)
    return upload_id


def _add_block(connection: Connection, upload_id: str, start: int, block: Block) -> None:
    row = {"upload_id": upload_id, "start": start, "stop": start + len(block.ids)}
    row |= {"ids": block.ids, "layout": block.layout, "bytes": len(block.content)}
    connection.execute(_ADD_BLOCK, row)
    store_of(connection).put(connection, block_key(upload_id, start), block.content)
