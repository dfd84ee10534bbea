"""What has been pushed of each worktree, and its pull request."""

from alembic import op
from sqlalchemy import Column, LargeBinary, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "publications",
        Column("host", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("record", LargeBinary, nullable=False),
    )
