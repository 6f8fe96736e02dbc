"""Where a private key may lie, and withdrawing a public one."""

import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import update
from typer.testing import CliRunner

from db import tables
from db.catalog import signing
from db.operations import backup
from reaas.errors import ReaasError
from reaas.schemas import KeySet
from service.cli import app
from tests.support.stack import Stack

embedded_only = pytest.mark.parametrize("servers", ["embedded"], indirect=True)


@pytest.fixture
def command(service, monkeypatch):
    monkeypatch.setattr("service.settings.load_settings", lambda: service.stack.settings)
    return lambda *words: CliRunner().invoke(app, ["signing", *words], catch_exceptions=False)


def private_key(service):
    key_id = signing.current_signer(service.database).key_id
    [(key,)] = service.rows("SELECT private_key FROM signing_keys WHERE id = :id", id=key_id)
    return bytes(key)


def published(database):
    return [key.kid for key in signing.key_set(database).keys]


def test_a_revoked_key_is_not_published_and_never_signs_again(service, alice, command):
    [first] = published(service.database)
    second = command("rotate").stdout.strip()
    assert second in command("revoke", first).stdout
    assert published(service.database) == [second]
    command("revoke", second)
    third = signing.current_signer(service.database).key_id
    served = KeySet(**alice.get("/.well-known/jwks.json").json())
    assert [key.kid for key in served.keys] == [third] and third != second
    listed = command("list").stdout
    assert command("revoke", first).exit_code == 0 and command("list").stdout == listed
    assert all(key_id in listed for key_id in (first, second, third))
    with pytest.raises(ReaasError, match="there is no signing key 'other'"):
        command("revoke", "other")


@embedded_only
@pytest.mark.parametrize("key_id", ["-a_b-C", "--a_b"])
def test_an_id_may_look_like_an_option(service, command, key_id):
    signing.current_signer(service.database)
    with service.database.writing() as connection:
        connection.execute(update(tables.signing_keys).values(id=key_id))
    assert command("revoke", key_id).exit_code == 0 and key_id not in published(service.database)


@embedded_only
def test_a_rotated_key_is_in_none_of_sqlites_files(service, command, monkeypatch):
    def is_on_disk(key):
        return any(key in path.read_bytes() for path in service.stack.home.glob("reaas.sqlite*"))

    monkeypatch.setattr("db.database.CHECKPOINT_MILLISECONDS", 1)
    key = private_key(service)
    with service.database.reading() as reader:
        reader.exec_driver_sql("BEGIN")
        assert published(service.database) == [signing.public_keys(reader)[0].id]
        with pytest.raises(ReaasError, match="run the command again"):
            command("rotate")
    assert is_on_disk(key)
    command("rotate")
    assert not is_on_disk(key) and is_on_disk(private_key(service))


@pytest.mark.parametrize("is_old", [False, True])
def test_a_restored_service_signs_with_a_new_key_and_keeps_the_public_ones(
    service, command, tmp_path, is_old
):
    [revoked], retired = published(service.database), command("rotate").stdout.strip()
    current, key = command("rotate").stdout.strip(), private_key(service)
    command("revoke", revoked)
    backup.back_up(service.database, file := tmp_path / "backup")
    assert key not in file.read_bytes()
    if is_old:  # as schema 0006 saved it
        with closing(sqlite3.connect(file)) as saved, saved:
            saved.execute("UPDATE signing_keys SET private_key = ? WHERE id = ?", (key, current))
            saved.executescript(
                """DROP TABLE noise_secret; UPDATE alembic_version SET version_num = '0006';
                ALTER TABLE signing_keys DROP revoked_at; ALTER TABLE chunks DROP loading;
                ALTER TABLE keys DROP made_by; ALTER TABLE keys DROP last_used_at;
                ALTER TABLE chunks DROP costs; ALTER TABLE charges DROP features;
                DROP INDEX child_jobs; DROP INDEX test_upload_jobs; ALTER TABLE jobs DROP progress;
                ALTER TABLE jobs DROP parent_id; ALTER TABLE jobs DROP test_upload_id;
                ALTER TABLE uploads DROP name; ALTER TABLE uploads DROP classes;
                ALTER TABLE uploads DROP labels; ALTER TABLE uploads DROP label_error;
                ALTER TABLE uploads DROP notes"""
            )
    with closing(Stack(tmp_path / "restored")) as restored:
        backup.restore(restored.database, file)
        new, *others = published(restored.database)
        assert others == ([current, retired, revoked] if is_old else [current, retired])
        assert restored.rows("SELECT id FROM signing_keys WHERE private_key NOTNULL") == [(new,)]
        assert not any(key in path.read_bytes() for path in restored.home.glob("reaas.sqlite*"))
