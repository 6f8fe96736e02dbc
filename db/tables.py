"""Every table. A change here needs a migration, and a test checks that the two agree."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Date,
    DateTime,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    and_,
    exists,
    false,
    text,
)

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
    }
)
Serial = BigInteger().with_variant(Integer, "sqlite")
# A query uses a partial index only if it repeats the index's condition.
FAILED_JOB = "status = 'failed'"
JOB_WITH_FAILURES = "failed > 0"
STORING_JOB, STORING_UPLOAD = "stored_bytes > 0", "bytes > 0"
FAILING_DELIVERY = "(status = 'failed' OR (status = 'pending' AND failures > 0))"


class Moment(TypeDecorator):
    """A time in UTC. SQLite forgets the zone, and PostgreSQL answers in the session's."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Any) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


def required(name: str, *args: Any, **options: Any) -> Column:
    return Column(name, *args, nullable=False, **options)


def partial_index(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    clause = text(where)
    return Index(name, *columns, unique=unique, sqlite_where=clause, postgresql_where=clause)


accounts = Table(
    "accounts",
    metadata,
    Column("id", Integer, primary_key=True),
    required("name", Text, unique=True),
    required("created_at", Moment),
    Column("suspended_at", Moment),
    Column("quota_queries", BigInteger),
    Column("quota_seconds", Double),
    required("webhook_secret", Text),
    Column("old_webhook_secret", Text),
    Column("old_secret_expires_at", Moment),
)

keys = Table(
    "keys",
    metadata,
    Column("id", Text, primary_key=True),
    required("account_id", ForeignKey("accounts.id")),
    required("digest", Text, unique=True),
    required("prefix", Text),
    required("admin", Boolean),
    required("created_at", Moment),
    Column("revoked_at", Moment),
    Column("expires_at", Moment),
    Column("made_by", Text),  # the id of a key; none for a command on the server
    Column("last_used_at", Moment),  # to within a few minutes
)

# Who changed which account's keys, quotas or jobs. It is never pruned.
admin_log = Table(
    "admin_log",
    metadata,
    Column("id", Text, primary_key=True),
    required("at", Moment),
    required("via", Text),
    Column("by", Text),  # an account and its key; neither for a command on the server
    Column("by_key", Text),
    required("action", Text),
    required("account", Text),
    Column("target", Text),  # a key's or a job's id
    required("detail", Text),
    Index("account_log", "account", "id"),
)

# Of the console too.
admin_sessions = Table(
    "admin_sessions",
    metadata,
    Column("digest", Text, primary_key=True),
    required("key_id", ForeignKey("keys.id")),
    required("expires_at", Moment),
)

# The default store of `db.storage.blobs`. Only the stores read it.
blobs = Table(
    "blobs",
    metadata,
    Column("key", Text, primary_key=True),
    required("content", LargeBinary),
)

# Blobs in a bucket. Deleting one takes its key away, and the object goes a grace period later.
objects = Table(
    "objects",
    metadata,
    Column("name", Text, primary_key=True),
    Column("key", Text, unique=True),
    Column("released_at", Moment),
    partial_index("released_objects", "released_at", where="released_at IS NOT NULL"),
)

# One row, with a random name. A backup leaves it out, so a restored service has its own.
bucket_folder = Table("bucket_folder", metadata, Column("name", Text, primary_key=True))

# Also hosted heads, each under the id of its row of `classifiers`, and jobs' files, as JOB/NAME.
encoder_files = Table(
    "encoder_files",
    metadata,
    Column("digest", Text, primary_key=True),
    required("file_id", Text),  # names its pieces, and changes when the content does
    required("bytes", BigInteger),
)

# Files that are still being written, or have been replaced. The sweep removes their pieces.
loose_files = Table(
    "loose_files",
    metadata,
    Column("file_id", Text, primary_key=True),
    required("bytes", BigInteger),
    required("expires_at", Moment),
)

encoders = Table(
    "encoders",
    metadata,
    Column("id", Integer, primary_key=True),
    required("name", Text),
    required("digest", ForeignKey("encoder_files.digest")),
    required("modality", Text),
    required("facts", JSON),
    required("precedence", Integer),  # a modality's highest is its default
    Column("bundle_digest", Text),  # of the bundled file that it came from
    required("created_at", Moment),
    Column("retired_at", Moment),
    Column("accounts", JSON(none_as_null=True)),  # the names of the only ones that see it
    partial_index("encoder_names", "name", where="retired_at IS NULL", unique=True),
)

# A row for each version of a hosted head.
classifiers = Table(
    "classifiers",
    metadata,
    Column("id", Text, primary_key=True),
    required("account_id", ForeignKey("accounts.id")),
    *(required(name, Text) for name in ("name", "digest", "encoder", "modality", "threat")),
    required("head", JSON),  # `reaas.certification.head_file.HeadFacts`
    required("bytes", BigInteger),
    required("created_at", Moment),  # putting it again moves it to now
    Column("deleted_at", Moment),  # the row stays while an active job needs it
    Index("account_classifiers", "account_id"),
    partial_index("deleted_classifiers", "id", where="deleted_at IS NOT NULL"),
)

signing_keys = Table(
    "signing_keys",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    required("id", Text),
    required("public_key", Text),
    Column("private_key", LargeBinary),  # only the newest has one
    required("created_at", Moment),
    Column("revoked_at", Moment),
)

# One row, made by its migration. Hosted predictions derive their noise from it.
noise_secret = Table("noise_secret", metadata, required("secret", LargeBinary))

# What an active job has paid for, of the things that it pays for once. See `db.queue.billing`.
charges = Table(
    "charges",
    metadata,
    Column("job_id", Text, primary_key=True),
    Column("mark", Text, primary_key=True),
    Column("features", LargeBinary),  # float32, so that the job's other chunks need not find them
)

uploads = Table(
    "uploads",
    metadata,
    Column("id", Text, primary_key=True),
    required("account_id", ForeignKey("accounts.id")),
    required("modality", Text),
    required("count", Integer),
    required("bytes", BigInteger),  # 0 for a request's own inputs, which their job counts
    required("ready", Boolean),
    Column("idempotency_key", Text),
    Column("fingerprint", Text),
    required("created_at", Moment),
    required("expires_at", Moment),  # deleting moves it to now; jobs keep the blocks alive
    required("sizes", LargeBinary),  # a uint32 an input, for costing
    Column("name", Text),
    Column("classes", JSON(none_as_null=True)),  # each label's count
    Column("labels", LargeBinary),  # a uint16 an input: its place among the sorted classes
    Column("label_error", Text),
    Column("notes", JSON(none_as_null=True)),
    UniqueConstraint("account_id", "idempotency_key"),
    Index("expiring_uploads", "expires_at"),
    partial_index("storing_uploads", "account_id", "expires_at", where=STORING_UPLOAD),
)

blocks = Table(
    "blocks",
    metadata,
    Column("upload_id", ForeignKey("uploads.id"), primary_key=True),
    Column("start", Integer, primary_key=True),
    required("stop", Integer),
    required("ids", JSON),
    required("layout", JSON),
    required("bytes", Integer),  # of its blob
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    required("account_id", ForeignKey("accounts.id")),
    required("key_id", ForeignKey("keys.id")),
    Column("upload_id", ForeignKey("uploads.id")),  # let go when the job ends
    required("kind", Text),
    Column("method", Text),
    required("encoder", Text),
    required("encoder_digest", ForeignKey("encoder_files.digest")),
    required("modality", Text),
    required("dimension", Integer),
    required("options", JSON),
    required("metadata", JSON),
    Column("webhook_url", Text),
    Column("idempotency_key", Text),
    Column("fingerprint", Text),
    required("status", Text),
    required("total", Integer),
    required("done", Integer),
    required("failed", Integer),
    required("skipped", Integer),
    required("compute_seconds", Double),
    required("reserved_queries", Integer),
    required("reserved_seconds", Double),
    Column("error", Text),
    Column("summary", JSON(none_as_null=True)),
    required("retention_seconds", Double),
    required("created_at", Moment),
    Column("finished_at", Moment),
    Column("expires_at", Moment),  # deleting moves it to now
    required("queries", BigInteger),
    required("stored_bytes", BigInteger),  # what it takes or reserves of the account's storage
    required("result_bytes", BigInteger),  # so far
    required("pace", Double),  # what its estimates were scaled by: see `db.queue.fairness`
    Column("tally", JSON(none_as_null=True)),  # sums for its summary; none in an older job
    Column("classifier_id", Text),
    required("withheld", Boolean),  # neither billed nor readable until it is collected whole
    # These three are for trainings: see `db.queue.trainings`.
    Column("progress", JSON(none_as_null=True)),
    Column("parent_id", Text),
    Column("test_upload_id", Text),  # let go when the job ends
    partial_index("child_jobs", "parent_id", where="parent_id IS NOT NULL"),
    partial_index("test_upload_jobs", "test_upload_id", where="test_upload_id IS NOT NULL"),
    partial_index(
        "job_keys",
        "account_id",
        "idempotency_key",
        where="idempotency_key IS NOT NULL",
        unique=True,
    ),
    Index("account_jobs", "account_id", "id"),
    partial_index("active_jobs", "account_id", "finished_at", where="finished_at IS NULL"),
    partial_index("upload_jobs", "upload_id", where="upload_id IS NOT NULL"),
    partial_index("expiring_jobs", "expires_at", where="expires_at IS NOT NULL"),
    partial_index("failed_jobs", "id", where=FAILED_JOB),
    partial_index("jobs_with_failures", "id", where=JOB_WITH_FAILURES),
    partial_index("storing_jobs", "account_id", "expires_at", where=STORING_JOB),
)

UPLOAD_IS_UNUSED = and_(
    ~exists().where(jobs.c.upload_id == uploads.c.id),
    ~exists().where(jobs.c.test_upload_id == uploads.c.id),
)

# An active job's options that are too large for its row, such as a classifier.
job_options = Table(
    "job_options",
    metadata,
    Column("job_id", Text, primary_key=True),
    required("options", Text),  # JSON
)

# Sums over an account's jobs and uploads: see `db.customers.quotas`.
holdings = Table(
    "holdings",
    metadata,
    Column("account_id", Integer, primary_key=True, autoincrement=False),
    required("active_jobs", Integer),
    required("reserved_queries", BigInteger),
    required("reserved_seconds", Double),
    required("stored_bytes", BigInteger),
)

paces = Table(
    "paces",
    metadata,
    Column("account_id", Integer, primary_key=True),
    *(Column(name, Text, primary_key=True) for name in ("digest", "kind", "method")),
    required("estimated", Double),
    required("measured", Double),
    required("learnt_at", Moment),
)

# Only work that remains: a chunk's row goes when its results come. One that waits may be long, and
# a worker carves off what it will run. One that runs outlasts a cancel, until its worker notices.
chunks = Table(
    "chunks",
    metadata,
    Column("id", Serial, primary_key=True),
    required("job_id", ForeignKey("jobs.id")),
    required("account_id", Integer),
    required("queue", Text),
    required("method", Text),
    required("bulk", Boolean),  # an account's one-chunk jobs go before its larger ones
    required("start", Integer),
    required("stop", Integer),
    required("seconds", Double),
    Column("arguments", Text),  # JSON that may hold NaN, which PostgreSQL's type refuses
    required("strikes", Integer),
    Column("lease", Text),
    Column("worker", Text),
    Column("lease_expires_at", Moment),
    required("loading", Boolean, server_default=false()),  # its encoder: no input has been touched
    Column("costs", LargeBinary),  # see `kinds.planning.Span`
    Index("job_chunks", "job_id"),
    partial_index("waiting_chunks", "queue", "account_id", "bulk", "id", where="lease IS NULL"),
    partial_index("leased_chunks", "lease_expires_at", where="lease IS NOT NULL"),
    sqlite_autoincrement=True,
)

turns = Table(
    "turns",
    metadata,
    Column("queue", Text, primary_key=True),
    Column("account_id", Integer, primary_key=True),
    required("served_at", Moment),
    required("start_seconds", Double),  # of its last turn, on the clock of `db.queue.fairness`
    required("end_seconds", Double),
)

results = Table(
    "results",
    metadata,
    Column("job_id", ForeignKey("jobs.id"), primary_key=True),
    Column("start", Integer, primary_key=True),
    required("stop", Integer),
    required("bytes", Integer),
    required("entries", Text),  # JSON: each input's id, and its values or error
    required("vectors", Integer),  # rows of little-endian float32 in its blob; with 0, it has none
)


def usage_dimensions(**options: Any) -> list[Column]:
    return [
        required("account_id", ForeignKey("accounts.id"), **options),
        required("day", Date, **options),
        *(required(name, Text, **options) for name in ("key", "encoder", "kind", "method")),
    ]


# The ledger: a row a chunk. It has no foreign key to its job, which it outlives.
usage = Table(
    "usage",
    metadata,
    Column("job_id", Text, primary_key=True),
    Column("start", Integer, primary_key=True),
    *usage_dimensions(),
    required("queries", Integer),
    required("compute_seconds", Double),
    required("finished_at", Moment),
)

# The ledger's sums, written in the same transaction. Reports and quotas read only these.
daily_usage = Table(
    "daily_usage",
    metadata,
    *usage_dimensions(primary_key=True),
    required("queries", BigInteger),
    required("compute_seconds", Double),
    Index("usage_days", "day"),
)

# The webhook outbox, and its log.
deliveries = Table(
    "deliveries",
    metadata,
    Column("id", Text, primary_key=True),
    required("account_id", ForeignKey("accounts.id")),
    required("job_id", Text),
    required("type", Text),
    required("url", Text),
    required("body", Text),
    required("status", Text),
    required("failures", Integer),  # since it was created or replayed
    required("attempts", JSON),
    required("created_at", Moment),
    Column("next_attempt_at", Moment),
    required("expires_at", Moment),
    Index("account_deliveries", "account_id", "id"),
    partial_index(
        "due_deliveries", "account_id", "next_attempt_at", where="next_attempt_at IS NOT NULL"
    ),
    Index("expiring_deliveries", "expires_at"),
    partial_index("failing_deliveries", "id", where=FAILING_DELIVERY),
)

workers = Table(
    "workers",
    metadata,
    Column("name", Text, primary_key=True),
    required("queue", Text),
    required("device", Text),
    required("processes", Integer),
    required("missing_methods", JSON),  # optional methods that are not installed there
    required("started_at", Moment),
    required("seen_at", Moment),
)
