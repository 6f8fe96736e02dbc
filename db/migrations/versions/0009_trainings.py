"""Uploads keep their labels, and a job may buy its work as other jobs."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    for name, kind in (
        ("name", sa.Text()),
        ("classes", sa.JSON()),
        ("labels", sa.LargeBinary()),
        ("label_error", sa.Text()),
        ("notes", sa.JSON()),
    ):
        op.add_column("uploads", sa.Column(name, kind))
    op.add_column("jobs", sa.Column("progress", sa.JSON()))
    for name, index in (("parent_id", "child_jobs"), ("test_upload_id", "test_upload_jobs")):
        op.add_column("jobs", sa.Column(name, sa.Text()))
        is_set = sa.text(f"{name} IS NOT NULL")
        op.create_index(index, "jobs", [name], sqlite_where=is_set, postgresql_where=is_set)
