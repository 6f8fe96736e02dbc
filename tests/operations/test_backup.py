import sqlite3
import stat
from contextlib import closing

import pytest
from sqlalchemy import event, select

from db import tables
from db.catalog import encoders
from db.customers import accounts
from db.operations import backup
from reaas.errors import ReaasError
from tests.operations.history import belongings, fail_webhook
from tests.service.stepped import SteppedService, inputs, job, quota, results, submit
from tests.support.stack import Stack, environment_for, run_command

embedded_only = pytest.mark.parametrize("servers", ["embedded"], indirect=True)


@pytest.fixture
def new_service(request, tmp_path):
    def make(stack="embedded"):
        servers = request.getfixturevalue("real_servers") if stack == "production" else ()
        service = SteppedService(Stack(tmp_path / "restored", *servers))
        request.addfinalizer(service.close)
        return service

    return make


def contents(service):
    with service.database.reading() as connection:
        return {
            table.name: sorted(connection.execute(select(table)).all(), key=repr)
            for table in tables.metadata.sorted_tables
            if table not in (tables.bucket_folder, tables.noise_secret, tables.signing_keys)
        }


@pytest.mark.parametrize("target", ["embedded", "production"])
def test_a_backup_of_either_stack_carries_on_in_either(
    service, alice, new_service, target, tiny, tmp_path
):
    finished = belongings(service, "alice")["/v1/jobs"]
    fail_webhook(service, "bob", "refused")
    unfinished = submit(alice, "f2iperturb", inputs=inputs(2), feature_radii=[0.5, 1.0])
    file = tmp_path / "saved 100%?#" / "monday"
    file.parent.mkdir()
    backup.back_up(service.database, file)
    assert list(file.parent.iterdir()) == [file] and stat.S_IMODE(file.stat().st_mode) == 0o600

    restored = new_service(target)
    restored.stack.add_encoder("bundled", tiny)  # as `migrate` leaves a new database
    restored.change(encoders.mark_bundled, "bundled", "digest")
    backup.restore(restored.database, file)
    restored.backdate(tables.loose_files.c.expires_at)
    service.sweep()
    restored.sweep()
    assert contents(restored) == contents(service)

    # New rows must not collide with the restored ones' ids.
    restored.stack.add_encoder("another", tiny)
    again = restored.http("carol")
    submit(again, inputs=inputs(1))
    again.headers["Authorization"] = alice.headers["Authorization"]
    restored.work()
    service.work()
    assert job(again, unfinished)["status"] == "succeeded" and quota(again)["used"] == 4
    for job_id in (finished, unfinished):
        assert results(again, job_id) == results(alice, job_id)


def test_a_backup_is_of_one_moment_though_the_service_works_on(service, alice, tmp_path):
    submit(alice, inputs=inputs(2))
    engine = service.database.reading().engine

    def work_midway(connection, cursor, statement, *_):
        if "FROM results" in statement and "results.entries" in statement and not worked:
            worked.append(True)
            service.work()

    worked = []
    event.listen(engine, "before_cursor_execute", work_midway)
    counts = backup.back_up(service.database, tmp_path / "backup")
    assert worked and service.count("results") == service.count("usage") == 1
    assert (counts["chunks"], counts["results"], counts["usage"]) == (1, 0, 0)


@embedded_only
def test_a_bad_backup_or_a_used_database_is_refused_and_nothing_is_lost(
    service, new_service, tmp_path
):
    belongings(service, "alice")
    good, bad, restored = tmp_path / "good", tmp_path / "bad", new_service()
    backup.back_up(service.database, good)
    whole = good.read_bytes()
    with pytest.raises(ReaasError, match="exists already"):
        backup.back_up(restored.database, good)
    for content in (b"", b"id,label\n" * 99, whole[: len(whole) // 2]):
        bad.write_bytes(content)
        with pytest.raises(ReaasError, match="not a whole backup"):
            backup.restore(restored.database, bad)
    bad.write_bytes(whole)
    with closing(sqlite3.connect(bad)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9000'")
    with pytest.raises(ReaasError, match="newer version"):
        backup.restore(restored.database, bad)
    restored.change(accounts.create_key, "carol")
    with pytest.raises(ReaasError, match="restore into a new one"):
        backup.restore(restored.database, good)
    assert restored.rows("SELECT name FROM accounts") == [("carol",)]
    assert good.read_bytes() == whole


@embedded_only
def test_the_commands_save_and_restore_and_refuse_to_save_nothing(service, alice, tmp_path):
    submit(alice, inputs=inputs(1))
    new, counts = environment_for(tmp_path / "new"), "accounts 1, encoders 1, uploads 1, jobs 1\n"
    mistaken = run_command(new, "backup", "file", cwd=tmp_path, check=False)
    assert mistaken.returncode == 1 and "this database is empty" in mistaken.stderr
    assert service.stack.command("backup", "file", cwd=tmp_path).stderr == f"Saved: {counts}"
    said = run_command(new, "restore", "file", cwd=tmp_path).stderr
    assert said.startswith(f"Restored: {counts}A new key signs.")
