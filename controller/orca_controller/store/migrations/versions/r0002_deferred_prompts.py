"""The prompts that wait for a host."""

from alembic import op
from sqlalchemy import Column, Integer, LargeBinary, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "prompts",
        Column("position", Integer, primary_key=True, autoincrement=False),
        Column("host", Text, nullable=False),
        Column("record", LargeBinary, nullable=False),
    )
