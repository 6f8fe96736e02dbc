"""A release's home and backup, opened as the manual says, and what must hold of them."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import httpx

from benchmarks.support.released import running
from db.customers import accounts
from tests.released.compare import assert_alike, assert_same, only
from tests.support.stack import environment_for, invoke_command

USAGE = "usage?from=2000-01-01&to=2999-01-01&by=encoder,kind,method"


def write_database(release, name, path, webhook_url):
    """Copy a stored database. The receiver that its jobs were to call is long gone."""
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(release.unzipped(name))
    with closing(sqlite3.connect(path)) as database, database:
        unsent = "webhook_url IS NOT NULL AND finished_at IS NULL"
        database.execute(f"UPDATE jobs SET webhook_url = ? WHERE {unsent}", [webhook_url])
    return path


def server_urls(servers):
    if not servers:
        return {}
    postgres, redis = servers
    redis.flush()
    return {"database_url": postgres.new_database(), "broker_url": redis.url()}


def upgrade_sqlite(release, home, webhook_url=None):
    write_database(release, "home/reaas.sqlite", home / "reaas.sqlite", webhook_url)
    (home / "broker.sqlite").write_bytes(release.unzipped("home/broker.sqlite"))
    migrate(home)


def upgrade_postgres(release, home, released_code, urls, webhook_url=None):
    """The released code fills the database, so that it has the released schema."""
    backup = write_database(release, "backup.sqlite", home / "backup", webhook_url)
    command = [sys.executable, "-P", "-m", "service", "restore", backup]
    environment = running(released_code(release), environment_for(home, **urls))
    subprocess.run(command, env=environment, check=True)
    migrate(home, **urls)


def restore_backup(release, home, urls, webhook_url=None):
    backup = write_database(release, "backup.sqlite", home / "backup", webhook_url)
    invoke_command(environment_for(home, **urls), "restore", backup)


def migrate(home, **urls):
    invoke_command(environment_for(home, bundled_encoders=False, **urls), "migrate")


def signed_in(release, service, account):
    """An HTTP client with the key that the release gave out."""
    headers = {"Authorization": f"Bearer {release.home['keys'][account]}"}
    transport = httpx.WSGITransport(service.app)
    return httpx.Client(base_url=service.stack.url, headers=headers, transport=transport)


def get(http, page, **options):
    return http.get(f"/v1/{page}", **options).raise_for_status().json()


def check_nothing_changed(release, service, pages):
    saved = release.home["saved"]
    with signed_in(release, service, "alice") as alice:
        for name, job in saved["jobs"].items():
            assert_same(get(alice, f"jobs/{job['id']}"), job, name)
            results = get(alice, f"jobs/{job['id']}/results")["data"]
            assert_same(results, saved["results"][name], name)
        for page in pages:
            assert_same(get(alice, page), saved[page], page)
        assert_same(get(alice, USAGE)["data"], saved["usage"], "usage")
        check_encoders(get(alice, "encoders")["data"], saved["encoders"]["data"])
        check_account(get(alice, "account"), saved["account"])
        for name, (route, body) in release.home["requests"].items():
            repeat = alice.post(f"/v1/{route}", json=body, headers={"Idempotency-Key": name})
            assert repeat.json().get("id") == saved["jobs"][name]["id"], (name, repeat.text)
    check_keys(release, service)


def check_encoders(served, saved):
    served = {encoder["name"]: encoder for encoder in served}
    assert served.keys() == {encoder["name"] for encoder in saved}
    for then in saved:
        now = served[then["name"]]
        kept = ("digest", "modality", "default", "input_shape", "max_words", "dimension", "terms")
        assert_same(now, only(then, *kept), then["name"])
        assert now["noise"] == then.get("noise")
        assert set(then["methods"]) - {"auto_lirpa"} <= set(now["methods"])  # it is optional
        assert set(then["verifiers"]) <= set(now["verifiers"])
        assert set(then.get("kinds", ())) <= set(now["kinds"])


def check_account(now, then):
    assert_same(now, only(then, "name", "stored_bytes"))
    for unit, quota in then["quotas"].items():  # `used` is of the calendar month
        assert_alike(now["quotas"][unit], only(quota, "limit", "reserved"), unit)


def check_keys(release, service):
    statuses = {}
    for account in release.home["keys"]:
        with signed_in(release, service, account) as http:
            paths = ("/v1/jobs", "/v1/admin/keys")
            statuses[account] = [http.get(path).status_code for path in paths]
    assert statuses == {
        "alice": [200, 403],
        "carol": [200, 403],
        "admin": [200, 200],
        "suspended": [403, 403],
        "revoked": [401, 401],
    }
    keys = [service.change(accounts.find_key, key) for key in release.home["keys"].values()]
    assert {key.made_by for key in keys} == {None}  # a command made each
    assert [key.account for key in keys if not key.last_used_at] == ["revoked"]
