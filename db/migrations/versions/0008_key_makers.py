"""Each key's maker, which the log already knows, and its last use."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("keys", sa.Column("made_by", sa.Text()))
    op.add_column("keys", sa.Column("last_used_at", sa.DateTime(timezone=True)))
    op.execute(
        "UPDATE keys SET made_by = admin_log.by_key FROM admin_log "
        "WHERE admin_log.action = 'key created' AND admin_log.target = keys.id"
    )
