"""Hosted classifiers. A row is one version, and a name means the version that was put last."""

import hashlib
from dataclasses import asdict, dataclass
from datetime import datetime
from operator import attrgetter
from typing import Any

from sqlalchemy import (
    Connection,
    Row,
    bindparam,
    delete,
    exists,
    func,
    insert,
    or_,
    select,
    update,
)
from sqlalchemy.exc import NoResultFound

from db.catalog import encoders
from db.customers import quotas
from db.customers.accounts import Caller
from db.database import Database, new_id, now
from db.errors import Refusal, invalid, not_found
from db.rows import EncoderRow, TypedRow
from db.storage.encoder_files import StoredFile, find_file, keep_file, loosen, read_file, stage_file
from db.tables import accounts, classifiers, encoder_files, jobs, noise_secret
from kinds.predictions import examine_head
from reaas.certification.head_file import HeadFacts
from reaas.certification.methods import method_of
from reaas.errors import LimitError
from reaas.schemas import Classifier, Limits
from reaas.schemas.classifiers import name_error

_OWN = select(classifiers).where(
    classifiers.c.account_id == bindparam("account_id"), classifiers.c.deleted_at.is_(None)
)
_NEWEST_FIRST = _OWN.order_by(classifiers.c.created_at.desc(), classifiers.c.id.desc())
_CALLED = or_(
    classifiers.c.name == bindparam("called"),
    classifiers.c.digest == bindparam("called"),
    classifiers.c.name + "@" + classifiers.c.digest == bindparam("called"),
)
_FIND = _NEWEST_FIRST.where(_CALLED).limit(1)
_HOLD = _OWN.with_only_columns(classifiers.c.id).filter_by(id=bindparam("id"))
_IN_USE = exists().where(
    jobs.c.account_id == classifiers.c.account_id,
    jobs.c.finished_at.is_(None),
    jobs.c.classifier_id == classifiers.c.id,
)


@dataclass(frozen=True)
class ClassifierRow(TypedRow):
    id: str  # also its file's key in `encoder_files`
    name: str
    digest: str
    encoder: str
    modality: str
    threat: str
    head: HeadFacts
    bytes: int
    created_at: datetime


@dataclass(frozen=True)
class NewVersion:
    name: str
    digest: str
    head: HeadFacts
    file: StoredFile  # staged


def put_classifier(
    database: Database, caller: Caller, name: str, content: bytes, limits: Limits
) -> tuple[ClassifierRow, bool]:
    """Check a head's file and make it the name's current version. Also says if it is a new one."""
    if error := name_error(name):
        raise invalid("name", error)
    head, content = examine_head(content)
    digest = hashlib.sha256(content).hexdigest()
    with database.writing() as connection:
        _checked_threat(head, encoder_of(connection, caller.account, head, "body"))
        if known := _put_again(connection, caller.account_id, name, digest):
            return known, False
        admit_version(connection, caller.account_id, len(content), limits)
    version = NewVersion(name, digest, head, stage_file(database, content))
    with database.writing() as connection:
        return add_version(connection, caller.account_id, version, limits)


def stage_version(database: Database, name: str, content: bytes, limits: Limits) -> NewVersion:
    """Of a head that the service trained. It meets the same checks as a stranger's."""
    if len(content) > limits.max_head_bytes:
        raise LimitError(f"it has {len(content):,} bytes; the limit is {limits.max_head_bytes:,}")
    head, content = examine_head(content)
    digest = hashlib.sha256(content).hexdigest()
    return NewVersion(name, digest, head, stage_file(database, content))


def add_version(
    connection: Connection, account_id: int, version: NewVersion, limits: Limits
) -> tuple[ClassifierRow, bool]:
    name, head, size = version.name, version.head, version.file.bytes
    account = connection.execute(select(accounts.c.name).filter_by(id=account_id)).scalar_one()
    encoder = encoder_of(connection, account, head, "body")
    if known := _put_again(connection, account_id, name, version.digest):
        return known, False
    admit_version(connection, account_id, size, limits)
    row = {"id": new_id("head"), "account_id": account_id, "name": name, "digest": version.digest}
    row |= {"encoder": encoder.name, "modality": encoder.modality, "head": asdict(head)}
    row |= {"threat": _checked_threat(head, encoder), "bytes": size, "created_at": now()}
    keep_file(connection, str(row["id"]), version.file)
    return _typed(connection.execute(insert(classifiers).returning(classifiers), row).one()), True


def admit_version(connection: Connection, account_id: int, size: int, limits: Limits) -> None:
    count = connection.scalar(_OWN.with_only_columns(func.count()), {"account_id": account_id})
    if (count or 0) >= limits.max_classifiers:
        message = f"the account has {count:,} versions of classifiers, the limit: delete one"
        raise Refusal("storage_full", message)
    quotas.admit_bytes(quotas.read_standing(connection, account_id), size, limits)


def get_classifier(connection: Connection, account_id: int, called: str) -> ClassifierRow:
    """By its name, or by a version's digest."""
    row = connection.execute(_FIND, {"account_id": account_id, "called": called}).first()
    if row is None:
        raise not_found("classifier", called)
    return _typed(row)


def read_head(connection: Connection, account_id: int, called: str) -> bytes:
    """Examined again: one from an earlier release has its words in the order of its texts."""
    version = get_classifier(connection, account_id, called)
    try:
        return examine_head(read_file(connection, find_file(connection, version.id)))[1]
    except (NoResultFound, KeyError):  # deleted just now
        raise not_found("classifier", called) from None


def list_classifiers(connection: Connection, account_id: int) -> list[Classifier]:
    """The current version of each name, in the order of the names."""
    versions = _versions(connection, account_id)
    current = classifiers.c.id.in_([ids[0][0] for ids in versions.values()])
    rows = connection.execute(_OWN.where(current), {"account_id": account_id})
    return sorted((_described(_typed(row), versions) for row in rows), key=attrgetter("name"))


def describe(connection: Connection, account_id: int, classifier: ClassifierRow) -> Classifier:
    return _described(classifier, _versions(connection, account_id))


def encoder_of(connection: Connection, account: str, head: HeadFacts, field: str) -> EncoderRow:
    """The answer is the same for an encoder that is hidden, retired or unknown."""
    for encoder in encoders.served_encoders(connection, account):
        if encoder.digest == head.encoder_digest:
            return encoder
    message = f"the head was trained on encoder {head.encoder_digest}, which is not served"
    raise invalid(field, message)


def read_noise_secret(connection: Connection) -> bytes:
    """For runners alone: with it and the weights, one could search for a false certificate."""
    return connection.execute(select(noise_secret)).scalar_one()


def hold_classifier(connection: Connection, account_id: int, classifier_id: str) -> None:
    """For a new job, under the account's lock, which deleting takes too."""
    if not connection.scalar(_HOLD, {"account_id": account_id, "id": classifier_id}):
        raise Refusal("not_found", "the classifier has just been deleted")


def delete_classifier(connection: Connection, account_id: int, called: str) -> None:
    """Delete every version of a name, or one by its digest. Jobs already accepted still finish."""
    quotas.lock_account(connection, account_id)
    named = _OWN.where(_CALLED).with_only_columns(classifiers.c.id)
    if not (ids := connection.scalars(named, {"account_id": account_id, "called": called}).all()):
        raise not_found("classifier", called)
    connection.execute(
        update(classifiers).where(classifiers.c.id.in_(ids)).values(deleted_at=now())
    )
    remove_classifiers(connection, classifiers.c.id.in_(ids))


def remove_classifiers(connection: Connection, *conditions: Any) -> bool:
    """Let go of the deleted versions that no job needs. The sweep then removes their files."""
    unused = select(classifiers.c.id).where(classifiers.c.deleted_at.is_not(None), ~_IN_USE)
    ids = connection.scalars(unused.where(*conditions).with_for_update(skip_locked=True)).all()
    if ids:
        connection.execute(delete(classifiers).where(classifiers.c.id.in_(ids)))
        files = delete(encoder_files).where(encoder_files.c.digest.in_(ids))
        for file in connection.execute(files.returning(encoder_files)).all():
            loosen(connection, StoredFile.of(file), at_once=True)
    return bool(ids)


def _checked_threat(head: HeadFacts, encoder: EncoderRow) -> str:
    if head.widths[0] != encoder.facts.dimension:
        gives = f"{encoder.name} gives {encoder.facts.dimension}"
        raise invalid("body", f"the head takes {head.widths[0]} features, and {gives}")
    method, described = method_of(head.certifier), encoders.describe(encoder)
    if obstacle := method.obstacle(described, head.certifier):
        raise invalid("body", obstacle)
    return method.threat_on(described).name


def _put_again(
    connection: Connection, account_id: int, name: str, digest: str
) -> ClassifierRow | None:
    """Lock the account. If the name has this version already, make it the current one."""
    quotas.lock_account(connection, account_id)
    own = {"account_id": account_id, "name": name, "digest": digest}
    again = update(classifiers).filter_by(**own, deleted_at=None).values(created_at=now())
    row = connection.execute(again.returning(classifiers)).first()
    return _typed(row) if row else None


def _versions(connection: Connection, account_id: int) -> dict[str, list[tuple[str, str]]]:
    """By name, each version's id and digest, the current one first."""
    versions: dict[str, list[tuple[str, str]]] = {}
    query = _NEWEST_FIRST.with_only_columns(*classifiers.c["name", "id", "digest"])
    for name, version, digest in connection.execute(query, {"account_id": account_id}):
        versions.setdefault(name, []).append((version, digest))
    return versions


def _described(row: ClassifierRow, versions: dict[str, list[tuple[str, str]]]) -> Classifier:
    digests = [digest for _, digest in versions.get(row.name, [])]
    guard = row.head.settings.get("guard")
    return Classifier(**vars(row), **vars(row.head), guard=guard, versions=digests)


def _typed(row: Row) -> ClassifierRow:
    return ClassifierRow.of(row, head=HeadFacts(**row.head))
