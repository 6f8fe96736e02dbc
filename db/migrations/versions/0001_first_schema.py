"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

MOMENT = sa.DateTime(timezone=True)


def required(name: str, kind: Any, **options: Any) -> sa.Column:
    return sa.Column(name, kind, nullable=False, **options)


def where(clause: str) -> dict[str, Any]:
    return {"sqlite_where": sa.text(clause), "postgresql_where": sa.text(clause)}


def upgrade() -> None:
    op.create_table(
        "accounts",
        required("id", sa.Integer()),
        required("name", sa.Text()),
        required("created_at", MOMENT),
        sa.Column("suspended_at", MOMENT),
        sa.Column("quota_queries", sa.BigInteger()),
        sa.Column("quota_seconds", sa.Double()),
        required("webhook_secret", sa.Text()),
        sa.Column("old_webhook_secret", sa.Text()),
        sa.Column("old_secret_expires_at", MOMENT),
        sa.PrimaryKeyConstraint("id", name="pk_accounts"),
        sa.UniqueConstraint("name", name="uq_accounts_name"),
    )
    op.create_table(
        "encoder_files",
        required("digest", sa.Text()),
        required("content", sa.LargeBinary()),
        sa.PrimaryKeyConstraint("digest", name="pk_encoder_files"),
    )
    op.create_table(
        "turns",
        required("queue", sa.Text()),
        required("account_id", sa.Integer()),
        required("served_at", MOMENT),
        sa.PrimaryKeyConstraint("queue", "account_id", name="pk_turns"),
    )
    op.create_table(
        "workers",
        required("name", sa.Text()),
        required("queue", sa.Text()),
        required("device", sa.Text()),
        required("processes", sa.Integer()),
        required("missing_methods", sa.JSON()),
        required("started_at", MOMENT),
        required("seen_at", MOMENT),
        sa.PrimaryKeyConstraint("name", name="pk_workers"),
    )
    op.create_table(
        "daily_usage",
        required("account_id", sa.Integer()),
        required("day", sa.Date()),
        required("key", sa.Text()),
        required("encoder", sa.Text()),
        required("kind", sa.Text()),
        required("method", sa.Text()),
        required("queries", sa.BigInteger()),
        required("compute_seconds", sa.Double()),
        sa.ForeignKeyConstraint(["account_id"], ["accounts.id"], name="fk_daily_usage_account_id"),
        sa.PrimaryKeyConstraint(
            "account_id", "day", "key", "encoder", "kind", "method", name="pk_daily_usage"
        ),
    )
    op.create_index("usage_days", "daily_usage", ["day"])
    op.create_table(
        "deliveries",
        required("id", sa.Text()),
        required("account_id", sa.Integer()),
        required("job_id", sa.Text()),
        required("type", sa.Text()),
        required("url", sa.Text()),
        required("body", sa.Text()),
        required("status", sa.Text()),
        required("failures", sa.Integer()),
        required("attempts", sa.JSON()),
        required("created_at", MOMENT),
        sa.Column("next_attempt_at", MOMENT),
        required("expires_at", MOMENT),
        sa.ForeignKeyConstraint(["account_id"], ["accounts.id"], name="fk_deliveries_account_id"),
        sa.PrimaryKeyConstraint("id", name="pk_deliveries"),
    )
    op.create_index("account_deliveries", "deliveries", ["account_id", "id"])
    op.create_index(
        "due_deliveries",
        "deliveries",
        ["account_id", "next_attempt_at"],
        **where("next_attempt_at IS NOT NULL"),
    )
    op.create_index("expiring_deliveries", "deliveries", ["expires_at"])
    failing = where("(status = 'failed' OR (status = 'pending' AND failures > 0))")
    op.create_index("failing_deliveries", "deliveries", ["id"], **failing)
    op.create_table(
        "encoders",
        required("id", sa.Integer()),
        required("name", sa.Text()),
        required("digest", sa.Text()),
        required("modality", sa.Text()),
        required("facts", sa.JSON()),
        required("precedence", sa.Integer()),
        sa.Column("bundle_digest", sa.Text()),
        required("created_at", MOMENT),
        sa.Column("retired_at", MOMENT),
        sa.ForeignKeyConstraint(["digest"], ["encoder_files.digest"], name="fk_encoders_digest"),
        sa.PrimaryKeyConstraint("id", name="pk_encoders"),
    )
    op.create_index(
        "encoder_names", "encoders", ["name"], unique=True, **where("retired_at IS NULL")
    )
    op.create_table(
        "keys",
        required("id", sa.Text()),
        required("account_id", sa.Integer()),
        required("digest", sa.Text()),
        required("prefix", sa.Text()),
        required("admin", sa.Boolean()),
        required("created_at", MOMENT),
        sa.Column("revoked_at", MOMENT),
        sa.ForeignKeyConstraint(["account_id"], ["accounts.id"], name="fk_keys_account_id"),
        sa.PrimaryKeyConstraint("id", name="pk_keys"),
        sa.UniqueConstraint("digest", name="uq_keys_digest"),
    )
    op.create_table(
        "uploads",
        required("id", sa.Text()),
        required("account_id", sa.Integer()),
        required("modality", sa.Text()),
        required("count", sa.Integer()),
        required("bytes", sa.BigInteger()),
        required("ready", sa.Boolean()),
        sa.Column("idempotency_key", sa.Text()),
        sa.Column("fingerprint", sa.Text()),
        required("created_at", MOMENT),
        required("expires_at", MOMENT),
        required("sizes", sa.LargeBinary()),
        sa.ForeignKeyConstraint(["account_id"], ["accounts.id"], name="fk_uploads_account_id"),
        sa.PrimaryKeyConstraint("id", name="pk_uploads"),
        sa.UniqueConstraint(
            "account_id", "idempotency_key", name="uq_uploads_account_id_idempotency_key"
        ),
    )
    op.create_index("expiring_uploads", "uploads", ["expires_at"])
    op.create_table(
        "usage",
        required("job_id", sa.Text()),
        required("start", sa.Integer()),
        required("account_id", sa.Integer()),
        required("day", sa.Date()),
        required("key", sa.Text()),
        required("encoder", sa.Text()),
        required("kind", sa.Text()),
        required("method", sa.Text()),
        required("queries", sa.Integer()),
        required("compute_seconds", sa.Double()),
        required("finished_at", MOMENT),
        sa.ForeignKeyConstraint(["account_id"], ["accounts.id"], name="fk_usage_account_id"),
        sa.PrimaryKeyConstraint("job_id", "start", name="pk_usage"),
    )
    op.create_table(
        "blocks",
        required("upload_id", sa.Text()),
        required("start", sa.Integer()),
        required("stop", sa.Integer()),
        required("ids", sa.JSON()),
        required("layout", sa.JSON()),
        required("content", sa.LargeBinary()),
        sa.ForeignKeyConstraint(["upload_id"], ["uploads.id"], name="fk_blocks_upload_id"),
        sa.PrimaryKeyConstraint("upload_id", "start", name="pk_blocks"),
    )
    op.create_table(
        "jobs",
        required("id", sa.Text()),
        required("account_id", sa.Integer()),
        required("key_id", sa.Text()),
        sa.Column("upload_id", sa.Text()),
        required("kind", sa.Text()),
        sa.Column("method", sa.Text()),
        required("encoder", sa.Text()),
        required("encoder_digest", sa.Text()),
        required("modality", sa.Text()),
        required("dimension", sa.Integer()),
        required("options", sa.JSON()),
        required("metadata", sa.JSON()),
        sa.Column("webhook_url", sa.Text()),
        sa.Column("idempotency_key", sa.Text()),
        sa.Column("fingerprint", sa.Text()),
        required("status", sa.Text()),
        required("total", sa.Integer()),
        required("done", sa.Integer()),
        required("failed", sa.Integer()),
        required("skipped", sa.Integer()),
        required("compute_seconds", sa.Double()),
        required("reserved_queries", sa.Integer()),
        required("reserved_seconds", sa.Double()),
        sa.Column("error", sa.Text()),
        sa.Column("summary", sa.JSON(none_as_null=True)),
        required("retention_seconds", sa.Double()),
        required("created_at", MOMENT),
        sa.Column("finished_at", MOMENT),
        sa.Column("expires_at", MOMENT),
        sa.ForeignKeyConstraint(["account_id"], ["accounts.id"], name="fk_jobs_account_id"),
        sa.ForeignKeyConstraint(
            ["encoder_digest"], ["encoder_files.digest"], name="fk_jobs_encoder_digest"
        ),
        sa.ForeignKeyConstraint(["key_id"], ["keys.id"], name="fk_jobs_key_id"),
        sa.ForeignKeyConstraint(["upload_id"], ["uploads.id"], name="fk_jobs_upload_id"),
        sa.PrimaryKeyConstraint("id", name="pk_jobs"),
    )
    op.create_index("account_jobs", "jobs", ["account_id", "id"])
    op.create_index(
        "active_jobs", "jobs", ["account_id", "finished_at"], **where("finished_at IS NULL")
    )
    op.create_index("expiring_jobs", "jobs", ["expires_at"], **where("expires_at IS NOT NULL"))
    op.create_index("failed_jobs", "jobs", ["id"], **where("status = 'failed'"))
    op.create_index(
        "job_keys",
        "jobs",
        ["account_id", "idempotency_key"],
        unique=True,
        **where("idempotency_key IS NOT NULL"),
    )
    op.create_index("upload_jobs", "jobs", ["upload_id"], **where("upload_id IS NOT NULL"))
    op.create_table(
        "chunks",
        required("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite")),
        required("job_id", sa.Text()),
        required("account_id", sa.Integer()),
        required("queue", sa.Text()),
        required("method", sa.Text()),
        required("bulk", sa.Boolean()),
        required("start", sa.Integer()),
        required("stop", sa.Integer()),
        required("seconds", sa.Double()),
        sa.Column("arguments", sa.Text()),
        required("strikes", sa.Integer()),
        sa.Column("lease", sa.Text()),
        sa.Column("worker", sa.Text()),
        sa.Column("lease_expires_at", MOMENT),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_chunks_job_id"),
        sa.PrimaryKeyConstraint("id", name="pk_chunks"),
        sqlite_autoincrement=True,
    )
    op.create_index("job_chunks", "chunks", ["job_id"])
    op.create_index("leased_chunks", "chunks", ["lease_expires_at"], **where("lease IS NOT NULL"))
    op.create_index(
        "waiting_chunks", "chunks", ["queue", "account_id", "bulk", "id"], **where("lease IS NULL")
    )
    op.create_table(
        "results",
        required("job_id", sa.Text()),
        required("start", sa.Integer()),
        required("stop", sa.Integer()),
        required("bytes", sa.Integer()),
        required("entries", sa.Text()),
        sa.Column("features", sa.LargeBinary()),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_results_job_id"),
        sa.PrimaryKeyConstraint("job_id", "start", name="pk_results"),
    )
    op.create_table(
        "admin_sessions",
        required("digest", sa.Text()),
        required("key_id", sa.Text()),
        required("expires_at", MOMENT),
        sa.ForeignKeyConstraint(["key_id"], ["keys.id"], name="fk_admin_sessions_key_id"),
        sa.PrimaryKeyConstraint("digest", name="pk_admin_sessions"),
    )
    if op.get_bind().dialect.name == "postgresql":
        # Pixels, weights and features hardly compress, and trying is slow.
        for table, column in (
            ("blocks", "content"),
            ("encoder_files", "content"),
            ("results", "features"),
        ):
            op.execute(f"ALTER TABLE {table} ALTER {column} SET STORAGE EXTERNAL")
