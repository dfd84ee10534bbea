"""The first tables."""

import os

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    controller = op.create_table("controller", Column("id", Text, primary_key=True), Column("tenant", Text))
    op.bulk_insert(controller, [{"id": os.urandom(16).hex()}])
    op.create_table(
        "hosts",
        Column("name", Text, primary_key=True),
        Column("settings", LargeBinary, nullable=False),
        Column("root", Text, nullable=False),
        Column("relay_id", Text, nullable=False),
        Column("warnings", Text, nullable=False),
        Column("observed_at", Double),
    )
    op.create_table(
        "jobs",
        Column("host", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("record", LargeBinary, nullable=False),
        Column("confirmed", Boolean, nullable=False),
        Column("stop_grace", Double),
        Column("first_seen_at", Double, nullable=False),
        Column("exit_seen_at", Double),
    )
    op.create_table(
        "alert_rules", Column("id", Text, primary_key=True), Column("rule", LargeBinary, nullable=False)
    )
    op.create_table(
        "pairing",
        Column("id", Integer, primary_key=True, autoincrement=False),
        Column("secret", LargeBinary, nullable=False),
        Column("gateway", Text, nullable=False),
    )
    op.create_table(
        "devices", Column("id", Text, primary_key=True), Column("record", LargeBinary, nullable=False)
    )
    op.create_table(
        "requests",
        Column("id", Text, primary_key=True),
        Column("at", Double, nullable=False),
        Column("digest", Text),
        Column("placement", Text),
        Column("answer", LargeBinary),
    )
    op.create_table(
        "events",
        Column("cursor", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("at", Double, nullable=False),
        Column("type", Text, nullable=False),
        Column("host", Text, nullable=False),
        Column("job", Text, nullable=False),
        Column("job_id", Text, nullable=False),
        Column("detail", Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "plans",
        Column("name", Text, primary_key=True),
        Column("key", Text, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("tip", Text, nullable=False),
        Column("spec", LargeBinary, nullable=False),
    )
    op.create_table(
        "tasks",
        Column("plan", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("record", LargeBinary, nullable=False),
    )
    op.create_table(
        "dispatches",
        Column("plan", Text, primary_key=True),
        Column("task", Text, primary_key=True),
        Column("position", Integer, primary_key=True),
        Column("record", LargeBinary, nullable=False),
    )
    op.create_table(
        "inbox",
        Column("id", Integer, primary_key=True, autoincrement=False),
        Column("plan", Text, nullable=False),
        Column("record", LargeBinary, nullable=False),
    )
    op.create_table(
        "mail_cursors",
        Column("relay", Text, primary_key=True),
        Column("sequence", BigInteger, nullable=False),
    )
    op.create_table(
        "grants",
        Column("job", Text, primary_key=True),
        Column("record", LargeBinary, nullable=False),
    )
