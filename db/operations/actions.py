"""What people do to accounts, keys and others' jobs, whether by page, route or command.

Each change is logged in its own transaction, so the log has all that happened and nothing else.
"""

from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta
from typing import Literal

from sqlalchemy import Connection, insert, select

from db.customers import accounts, quotas, webhooks
from db.customers.accounts import Caller
from db.customers.keyring import Keyring
from db.database import new_id, newest_first, now
from db.errors import Refusal, invalid, not_found
from db.operations import overview
from db.operations.search import Search
from db.queue import leases, lifecycle
from db.rows import AccountRow, JobRow, KeyRow, TypedRow
from db.tables import admin_log
from reaas.schemas.admin import MAX_KEY_DAYS

Via = Literal["command", "api", "admin", "console"]  # the last two are pages
CONSOLE_KEYS = 100  # that work at once
STOPPED = "an admin of the service stopped this job"
_UNITS = {"queries": "queries", "seconds": "compute seconds"}


@dataclass(frozen=True)
class LogRow(TypedRow):
    id: str
    at: datetime
    via: str
    by: str | None
    by_key: str | None
    action: str
    account: str
    target: str | None
    detail: str


def read_log(
    connection: Connection,
    limit: int,
    cursor: str | None = None,
    account: str | None = None,
    search: str | None = None,
) -> tuple[list[LogRow], str | None]:
    query = select(admin_log).filter_by(account=account) if account else select(admin_log)
    if search:
        query = query.where(Search.of(connection, search).of_log)
    return newest_first(connection, LogRow, query, cursor, limit)


@dataclass
class Actions:
    connection: Connection
    via: Via
    caller: Caller | None = None
    said: list[str] = field(default_factory=list)  # sentences for whoever acted
    logged: list[LogRow] = field(default_factory=list)

    def ensure_account(self, name: str) -> AccountRow:
        if not (name.isprintable() and accounts.find_account(self.connection, name)):
            alike = accounts.names_like(self.connection, name)
            accounts.ensure_account(self.connection, name)
            self._log("account created", name, None, f"Created the new account {name!r}.")
            if alike:
                self.said.append(f"(There is also {alike[0]!r}.)")
        return self._lock(name)

    def set_quotas(self, name: str, **limits: float | None) -> None:
        """`queries`, `seconds` or both. None lifts a quota."""
        account = self._lock(name)
        changes = [
            f"{_UNITS[unit]} from {_amount(old)} to {_amount(new)}"
            for unit, new in limits.items()
            if new != (old := getattr(account, f"quota_{unit}"))
        ]
        if not changes:
            self.said.append(f"The quotas of {name!r} are as they were.")
            return
        accounts.set_quotas(self.connection, name, **limits)
        detail = f"Changed the monthly quota of {name!r}: {', and '.join(changes)}."
        self._log("quotas set", name, None, detail)

    def edit_quotas(self, name: str, **edits: tuple[float | None, float | None]) -> None:
        """Each is what a form showed, and what it came back with. It may be out of date."""
        account, limits, kept = self._lock(name), {}, []
        for unit, (shown, wanted) in edits.items():
            current = getattr(account, f"quota_{unit}")
            news = f"the quota of {_UNITS[unit]} has meanwhile been set to {_amount(current)}"
            if current == shown:
                limits[unit] = wanted
            elif wanted == shown:
                kept.append(f"{news.capitalize()}, and stays so.")
            elif wanted != current:
                raise invalid(unit, f"{news}: look at it again")
        self.set_quotas(name, **limits)
        self.said += kept

    def set_suspended(self, name: str, suspended: bool) -> None:
        account = self._lock(name)
        if suspended == bool(account.suspended_at):
            self.said.append(f"{name!r} {'is already' if suspended else 'is not'} suspended.")
            return
        if self.caller and self.caller.account == name:
            raise invalid("suspended", "you would lock yourself out: use another admin's key")
        accounts.set_suspended(self.connection, name, suspended)
        # Taken back from their workers, so that not even the work in hand is billed.
        for chunk in leases.leased_chunks(self.connection, account_id=account.id):
            leases.give_back(self.connection, chunk, leases.BLAMELESS)
        count = quotas.read_standing(self.connection, account.id).active_jobs
        jobs = "1 job" if count == 1 else f"{count:,} jobs"
        verb, effect = ("suspended", "paused") if suspended else ("resumed", "restarted")
        detail = f"{verb.title()} {name!r}" + (f", and {effect} {jobs}." if count else ".")
        self._log(f"account {verb}", name, None, detail)

    def stop_job(self, job_id: str) -> None:
        """Cancel any account's job. Its `error` tells the owner why it ended."""
        found = overview.get_owned_job(self.connection, job_id)
        quotas.lock_account(self.connection, found.account_id)
        found = overview.get_owned_job(self.connection, job_id)
        job = lifecycle.cancel_job(self.connection, found.account_id, job_id, STOPPED)
        if found.finished_at or job.error != STOPPED:
            self.said.append(f"{job_id} had already ended.")
        else:
            detail = f"Stopped {job_id} of {found.account!r} {how_far(job)}."
            self._log("job stopped", found.account, job_id, detail)

    def create_key(
        self, account: str, admin: bool = False, days: float | None = None, key: str | None = None
    ) -> tuple[KeyRow, str]:
        """Return the key's row and the key itself. The same `key` twice is made once."""
        expiry = None if days is None else _after(days)
        self.ensure_account(account)
        if key and (row := accounts.find_key(self.connection, key)):
            self.said.append(f"The key {row.prefix}… had been created already.")
            return row, key
        if self.via == "console":
            expiry = self._within_a_customers_rights(account, expiry)
        maker = self.caller.key_id if self.caller else None
        key_id, key = accounts.create_key(self.connection, account, admin, expiry, key, maker)
        row, until = self._key(key_id), f", which expires {_when(expiry)}" if expiry else ""
        self._log("key created", account, key_id, f"Created {_called(row)}{until}.")
        return row, key

    def expire_key(self, id_or_key: str, days: float) -> KeyRow:
        key, expiry = self._key(id_or_key), _after(days)
        if accounts.has_ended(key):
            raise invalid("expires_days", "this key has been revoked or has expired")
        if key.expires_at and key.expires_at < expiry:
            message = f"this key expires {_when(key.expires_at)}, and its life cannot be extended"
            raise invalid("expires_days", message)
        accounts.expire_key(self.connection, key.id, expiry)
        detail = f"Set {_called(key)} to expire {_when(expiry)}."
        self._log("key expiry set", key.account, key.id, detail)
        return self._key(key.id)

    def revoke_key(self, id_or_key: str) -> None:
        key = self._key(id_or_key)
        if key.revoked_at:
            self.said.append(f"The key {key.prefix}… had been revoked already.")
        else:
            accounts.revoke_key(self.connection, key.id)
            self._log("key revoked", key.account, key.id, f"Revoked {_called(key)}.")

    def keyring(self, key_id: str) -> tuple[Keyring, KeyRow]:
        """Read under the lock of this key's account, so that it makes no key meanwhile."""
        self._lock(self._key(key_id).account)
        return read_keyring(self.connection, self.via, self.caller), self._key(key_id)

    def rotate_secret(self, name: str) -> str:
        secret = webhooks.rotate_secret(self.connection, self._lock(name).id)
        self._log("secret rotated", name, None, f"Replaced the webhook secret of {name!r}.")
        self.said.append("For a day, webhooks carry the old one's signature too.")
        return secret

    def _within_a_customers_rights(self, account: str, expiry: datetime | None) -> datetime | None:
        """No key outlives the key that made it, or expiry would mean nothing."""
        assert self.caller
        keys = accounts.list_keys(self.connection, account)
        if sum(not accounts.has_ended(key) for key in keys) >= CONSOLE_KEYS:
            raise Refusal("too_large", f"you have {CONSOLE_KEYS} working keys: revoke one first")
        maker = self._key(self.caller.key_id)
        if accounts.has_ended(maker):
            raise Refusal("unauthorized", "the key that you signed in with has just been revoked")
        if maker.expires_at and not (expiry and expiry <= maker.expires_at):
            self.said.append("A new key cannot outlive the one that you signed in with.")
            return maker.expires_at
        return expiry

    def _key(self, id_or_key: str) -> KeyRow:
        key = accounts.find_key(self.connection, id_or_key)
        if key is None or not may_manage(self.via, self.caller, key):
            is_secret = id_or_key.startswith("reaas_")
            raise not_found("key", id_or_key[: accounts.PREFIX_LENGTH] if is_secret else id_or_key)
        return key

    def _lock(self, name: str) -> AccountRow:
        """Read under the account's lock, so that the log's "from" is what was replaced."""
        if account := accounts.find_account(self.connection, name):
            quotas.lock_account(self.connection, account.id)
            account = accounts.find_account(self.connection, name)
        if account is None:
            raise not_found("account", name)
        return account

    def _log(self, action: str, account: str, target: str | None, detail: str) -> None:
        by, key = (self.caller.account, self.caller.key_id) if self.caller else (None, None)
        entry = LogRow(new_id("log"), now(), self.via, by, key, action, account, target, detail)
        self.connection.execute(insert(admin_log), asdict(entry))
        self.logged.append(entry)
        self.said.append(detail)


def may_manage(via: Via, caller: Caller | None, key: KeyRow) -> bool:
    """The console reaches only its own account's keys, and an admin key only with another."""
    if via != "console":
        return True
    return caller is not None and key.account == caller.account and caller.admin >= key.admin


def read_keyring(connection: Connection, via: Via, caller: Caller | None) -> Keyring:
    keys = accounts.list_keys(connection, caller.account if caller and via == "console" else None)
    managed = [key for key in keys if may_manage(via, caller, key)]
    return Keyring(managed, caller.key_id if caller else None)


def how_far(job: JobRow) -> str:
    if job.total == 1:
        return "before its input was answered"
    return f"after {job.done:,} of its {job.total:,} inputs"


def _after(days: float) -> datetime:
    if not 0 < days <= MAX_KEY_DAYS:
        message = f"a key expires after more than 0 and at most {MAX_KEY_DAYS:,} days"
        raise invalid("expires_days", message)
    return now() + timedelta(days)


def _called(key: KeyRow) -> str:
    return f"the {'admin key' if key.admin else 'key'} {key.prefix}… of {key.account!r}"


def _when(moment: datetime) -> str:
    return f"on {moment:%Y-%m-%d} at {moment:%H:%M} UTC"


def _amount(limit: float | None) -> str:
    return "none" if limit is None else quotas.in_figures(limit, 15)
