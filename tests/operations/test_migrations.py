import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import inspect, text

from db import schema, tables
from db.catalog import encoders, signing
from db.catalog.classifiers import read_noise_secret
from db.customers import accounts
from db.database import Database, now
from db.operations.actions import Actions, read_log
from reaas.errors import ReaasError

NEXT = """
from alembic import op
revision, down_revision = "9000", "{previous}"
def upgrade():
    op.execute("ALTER TABLE accounts ADD COLUMN note TEXT")
    op.execute("UPDATE accounts SET note = {value}")
"""


@pytest.fixture
def new_database(servers, tmp_path, request):
    def make(name="main"):
        database = Database(
            servers[0].new_database() if servers else f"sqlite:///{tmp_path / name}"
        )
        request.addfinalizer(database.close)
        return database

    return make


def index_conditions(connection):
    """Alembic's comparison overlooks these."""
    indexes = inspect(connection).get_multi_indexes().values()
    option = f"{connection.dialect.name}_where"
    return {
        index["name"]: str(index.get("dialect_options", {}).get(option))
        for of_table in indexes
        for index in of_table
    }


def test_the_migrations_build_exactly_the_tables_even_when_run_twice_at_once(new_database):
    migrated, declared = new_database(), new_database("declared")
    with closing(migrated.reading()), ThreadPoolExecutor() as pool:
        list(pool.map(schema.migrate, [migrated] * 2))
    with migrated.writing() as connection, declared.writing() as reference:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
        tables.metadata.create_all(reference)
        assert index_conditions(connection) == index_conditions(reference)
        scripts = ScriptDirectory.from_config(schema.alembic_config(connection))
    assert scripts.get_heads() == [schema.REVISION] == [schema.current_revision(migrated)]


def test_an_upgrade_is_all_or_nothing_and_the_old_version_then_refuses_the_database(
    new_database, tmp_path, monkeypatch
):
    database, today = new_database(), schema.REVISION
    schema.migrate(database)
    with database.writing() as connection:
        accounts.create_key(connection, "alice")
    scripts = shutil.copytree(Path(schema.__file__).with_name("migrations"), tmp_path / "m")
    todays_config = schema.alembic_config

    def next_config(connection):
        config = todays_config(connection)
        config.set_main_option("script_location", str(scripts))
        return config

    with monkeypatch.context() as next_version:
        next_version.setattr(schema, "REVISION", "9000")
        next_version.setattr(schema, "alembic_config", next_config)
        with pytest.raises(ReaasError, match="run `reaas-server migrate`"):
            schema.require_schema(database)
        script = scripts / "versions" / "9000_next.py"
        script.write_text(NEXT.format(previous=today, value="no_such_column"))
        with pytest.raises(Exception, match="no_such_column"):
            schema.migrate(database)
        assert schema.current_revision(database) == today
        script.write_text(NEXT.format(previous=today, value="name"))
        schema.migrate(database)
    with database.reading() as connection:
        assert connection.scalars(text("SELECT note FROM accounts")).all() == ["alice"]

    for start in (schema.require_schema, schema.migrate):
        with pytest.raises(ReaasError, match="from a newer version"):
            start(database)


def test_a_key_of_the_first_schema_never_expires_and_its_revocation_is_logged(new_database):
    database, digest = new_database(), hashlib.sha256(b"reaas_old").hexdigest()
    with database.writing() as connection:
        command.upgrade(schema.alembic_config(connection), "0001")
        key = {"id": "key_1", "digest": digest, "prefix": "reaas_old", "admin": False}
        key |= {"account_id": accounts.ensure_account(connection, "alice"), "created_at": now()}
        connection.execute(tables.keys.insert(), key)
    schema.migrate(database)
    with database.writing() as connection:
        assert accounts.authenticate(connection, "reaas_old").account == "alice"
        Actions(connection, "command").revoke_key("key_1")
        assert [entry.target for entry in read_log(connection, 9)[0]] == ["key_1"]


def test_a_file_of_the_first_schema_is_cut_into_pieces(new_database):
    """`tests/released` upgrades whole homes, but their encoders each fit in one piece."""
    database, content = new_database(), np.random.default_rng(0).bytes(9_000_000)
    with database.writing() as connection:
        command.upgrade(schema.alembic_config(connection), "0001")
        connection.execute(text("INSERT INTO encoder_files VALUES ('d', :it)"), {"it": content})
    schema.migrate(database)
    with database.reading() as connection:
        assert encoders.read_encoder_file(connection, "d") == content


@pytest.mark.parametrize("revision", ["0001", "0006"])
def test_each_upgraded_database_gets_its_own_secret_once(new_database, revision):
    found = []
    for database in (new_database(), new_database("other")):
        with database.writing() as connection:
            command.upgrade(schema.alembic_config(connection), revision)
            accounts.ensure_account(connection, "alice")
        for _ in range(2):
            schema.migrate(database)
            with database.reading() as connection:
                found.append(read_noise_secret(connection))
    assert found[0] == found[1] != found[2] == found[3] and len(found[0]) == 32


def test_a_signing_key_of_the_sixth_schema_signs_on(new_database):
    database = new_database()
    with database.writing() as connection:
        command.upgrade(schema.alembic_config(connection), "0006")
        key = {"number": 1, "id": "old", "public_key": "x", "private_key": bytes(32)}
        connection.execute(tables.signing_keys.insert(), key | {"created_at": now()})
    schema.migrate(database)
    assert signing.current_signer(database).key_id == "old"
    assert [key.kid for key in signing.key_set(database).keys] == ["old"]


def test_a_keys_maker_is_taken_from_the_log_of_the_sixth_schema(new_database):
    database = new_database()
    with database.writing() as connection:
        command.upgrade(schema.alembic_config(connection), "0006")
        owner = {"account_id": accounts.ensure_account(connection, "alice"), "created_at": now()}
        for name in ("key_1", "key_2", "key_3"):
            key = {"id": name, "digest": name, "prefix": name, "admin": False}
            connection.execute(tables.keys.insert(), key | owner)
        entry = {"at": now(), "via": "console", "account": "alice", "detail": ""}
        for action, target, by_key in (
            ("key created", "key_1", None),
            ("key revoked", "key_2", "key_3"),
            ("key created", "key_2", "key_1"),
        ):
            logged = {"id": action + target, "action": action, "target": target, "by_key": by_key}
            connection.execute(tables.admin_log.insert(), entry | logged)
    schema.migrate(database)
    with database.reading() as connection:
        keys = accounts.list_keys(connection)
    assert [key.made_by for key in keys] == [None, "key_1", None]
    assert {key.last_used_at for key in keys} == {None}
