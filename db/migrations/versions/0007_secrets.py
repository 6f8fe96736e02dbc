"""A secret for hosted noise, revoked signing keys, and chunks whose encoder is still loading."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    table = op.create_table("noise_secret", sa.Column("secret", sa.LargeBinary(), nullable=False))
    op.bulk_insert(table, [{"secret": secrets.token_bytes(32)}])
    op.add_column("signing_keys", sa.Column("revoked_at", sa.DateTime(timezone=True)))
    loading: sa.Column = sa.Column(
        "loading", sa.Boolean(), nullable=False, server_default=sa.false()
    )
    op.add_column("chunks", loading)
