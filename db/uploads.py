"""Stored inputs, in blocks that a worker reads by range."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row, bindparam, func, insert, select, update

from db import quotas
from db.blocks import Block, unpack
from db.database import Database, new_id, newest_first, now
from db.errors import not_found
from db.idempotency import Idempotency, take_key
from db.tables import blocks, uploads
from reaas.data import Batch, RawInput
from reaas.schemas import Limits

ABANDONED_AFTER = timedelta(minutes=10)  # without a new block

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
    modality: str,
    content: Iterable[Block],
    limits: Limits,
    idempotency: Idempotency | None,
) -> Row:
    """Store one block a transaction, so that no other writer waits long, and then mark it ready."""
    with database.writing() as connection:
        upload_id = _add(connection, account_id, modality, [], now() + ABANDONED_AFTER)
    this = update(uploads).where(uploads.c.id == upload_id)
    sizes, count = [], 0
    try:
        for block in content:
            with database.writing() as connection:
                quotas.lock_account(connection, account_id)
                quotas.admit_bytes(
                    quotas.read_standing(connection, account_id), block.stored_bytes, limits
                )
                grown = uploads.c.bytes + block.stored_bytes
                connection.execute(this.values(bytes=grown, expires_at=now() + ABANDONED_AFTER))
                _add_block(connection, upload_id, count, block)
            sizes.append(block.sizes.tobytes())
            count += len(block.ids)
        with database.writing() as connection:
            quotas.lock_account(connection, account_id)
            if idempotency and (twin := find_repeat(connection, account_id, idempotency)):
                connection.execute(this.values(expires_at=now()))
                return twin
            keyed = take_key(connection, uploads, account_id, idempotency)
            ready = this.values(ready=True, count=count, sizes=b"".join(sizes), **keyed)
            expiry = now() + timedelta(days=limits.retention_days)
            return connection.execute(ready.values(expires_at=expiry).returning(uploads)).one()
    except Exception:
        with database.writing() as connection:
            connection.execute(this.values(expires_at=now()))
        raise


def store_inline(
    connection: Connection, account_id: int, modality: str, content: Sequence[Block]
) -> str:
    """Store a request's own inputs. They are born expired, so only their job keeps them."""
    upload_id, start = _add(connection, account_id, modality, content, now()), 0
    for block in content:
        _add_block(connection, upload_id, start, block)
        start += len(block.ids)
    return upload_id


def find_repeat(connection: Connection, account_id: int, idempotency: Idempotency) -> Row | None:
    holder = _usable(account_id).filter_by(idempotency_key=bindparam("key"))
    return idempotency.repeated(connection, holder)


def get_upload(connection: Connection, account_id: int, upload_id: str, hold: bool = False) -> Row:
    """With `hold`, the sweep leaves the upload alone until the transaction ends."""
    query = _usable(account_id).filter_by(id=upload_id)
    upload = connection.execute(query.with_for_update(read=True) if hold else query).first()
    if upload is None:
        raise not_found("upload", upload_id)
    return upload


def list_uploads(
    connection: Connection, account_id: int, cursor: str | None, limit: int
) -> tuple[Sequence[Row], str | None]:
    shown = uploads.c["id", "count", "modality", "bytes", "created_at", "expires_at"]
    return newest_first(connection, _usable(account_id).with_only_columns(shown), cursor, limit)


def delete_upload(connection: Connection, account_id: int, upload_id: str) -> None:
    get_upload(connection, account_id, upload_id)
    connection.execute(update(uploads).filter_by(id=upload_id).values(expires_at=now()))


def read_range(
    connection: Connection, upload_id: str, start: int, stop: int
) -> tuple[list[str], Batch]:
    """The ids and inputs from `start` up to `stop`."""
    ids, parts = [], []
    for row in connection.execute(_BLOCKS, {"upload_id": upload_id, "start": start, "stop": stop}):
        wanted = slice(max(start - row.start, 0), stop - row.start)
        ids += row.ids[wanted]
        parts.append(unpack(row.layout, row.content)[wanted])
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    if len(arrays) == len(parts) and len({(it.dtype, it.shape[1:]) for it in arrays}) == 1:
        return ids, np.concatenate(arrays)
    return ids, [raw for part in parts for raw in part]


def read_ids(connection: Connection, upload_id: str, start: int, stop: int) -> list[str]:
    query = _BLOCKS.with_only_columns(blocks.c.start, blocks.c.ids)
    rows = connection.execute(query, {"upload_id": upload_id, "start": start, "stop": stop})
    return [name for first, ids in rows for name in ids[max(start - first, 0) : stop - first]]


def read_scattered(
    connection: Connection, upload_id: str, indices: Sequence[int]
) -> list[tuple[str, RawInput]]:
    """The ids and inputs at these indices, reading each block once and holding one at a time."""
    found: dict[int, tuple[str, RawInput]] = {}
    row, batch = None, None
    for index in sorted(set(indices)):
        if row is None or batch is None or index >= row.stop:
            place = {"upload_id": upload_id, "start": index, "stop": index + 1}
            row = connection.execute(_BLOCKS, place).one()
            batch = unpack(row.layout, row.content)
        raw = batch[index - row.start]
        found[index] = (
            row.ids[index - row.start],
            raw.copy() if isinstance(raw, np.ndarray) else raw,
        )
    return [found[index] for index in indices]


def _usable(account_id: int) -> Any:
    usable = select(uploads).filter_by(account_id=account_id, ready=True)
    return usable.where(uploads.c.expires_at > now())


def _add(
    connection: Connection,
    account_id: int,
    modality: str,
    content: Sequence[Block],
    expiry: datetime,
) -> str:
    row = {
        "id": (upload_id := new_id("upl")),
        "account_id": account_id,
        "modality": modality,
        "count": sum(len(block.ids) for block in content),
        "bytes": sum(block.stored_bytes for block in content),
        "sizes": b"",
        "ready": False,
        "created_at": now(),
        "expires_at": expiry,
    }
    connection.execute(_ADD_UPLOAD, row)
    return upload_id


def _add_block(connection: Connection, upload_id: str, start: int, block: Block) -> None:
    row = {"upload_id": upload_id, "start": start, "stop": start + len(block.ids)}
    connection.execute(
        _ADD_BLOCK, {**row, "ids": block.ids, "layout": block.layout, "content": block.content}
    )
