"""The features of the words that a hosted job has paid for."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("charges", sa.Column("features", sa.LargeBinary()))
