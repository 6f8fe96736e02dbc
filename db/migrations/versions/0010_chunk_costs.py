"""What each of a chunk's inputs costs, for the worker that carves it."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("chunks", sa.Column("costs", sa.LargeBinary()))
