"""The tables as they are today. A change here needs a migration beside it."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, MetaData, Table, Text

REVISION = "0004"

metadata = MetaData()

# One row, or none once the fleet has been moved to another database. advisory_lock.py explains `tenant`.
controller = Table("controller", metadata, Column("id", Text, primary_key=True), Column("tenant", Text))

hosts = Table(
    "hosts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("settings", LargeBinary, nullable=False),  # a HostSettings message
    Column("root", Text, nullable=False),
    Column("relay_id", Text, nullable=False),
    Column("warnings", Text, nullable=False),  # one a line
    Column("observed_at", Double),
)

# Replicas, but for two things that only the controller knows: an unanswered start, and a pending stop.
jobs = Table(
    "jobs",
    metadata,
    Column("host", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("record", LargeBinary, nullable=False),  # a JobRecord message
    Column("confirmed", Boolean, nullable=False),
    Column("stop_grace", Double),
    Column("first_seen_at", Double, nullable=False),
    Column("exit_seen_at", Double),
)

# Those that wait for a host, and those that it then refused.
prompts = Table(
    "prompts",
    metadata,
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("host", Text, nullable=False),
    Column("record", LargeBinary, nullable=False),  # a DeferredPrompt message
)

publications = Table(
    "publications",
    metadata,
    Column("host", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("record", LargeBinary, nullable=False),  # a Publication message
)

alert_rules = Table(
    "alert_rules",
    metadata,
    Column("id", Text, primary_key=True),
    Column("rule", LargeBinary, nullable=False),  # an AlertRule message
)

# One row: the secret key that devices know the controller by, and the address of the last gateway.
pairing = Table(
    "pairing",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("secret", LargeBinary, nullable=False),
    Column("gateway", Text, nullable=False),
)

devices = Table(
    "devices",
    metadata,
    Column("id", Text, primary_key=True),
    Column("record", LargeBinary, nullable=False),  # a DeviceRecord message
)

requests = Table(
    "requests",
    metadata,
    Column("id", Text, primary_key=True),
    Column("at", Double, nullable=False),
    Column("digest", Text),  # null once it is too old to remember
    Column("placement", Text),  # JSON
    Column("answer", LargeBinary),  # a StoredAnswer message
)

events = Table(
    "events",
    metadata,
    Column("cursor", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("at", Double, nullable=False),
    Column("type", Text, nullable=False),
    Column("host", Text, nullable=False),
    Column("job", Text, nullable=False),
    Column("job_id", Text, nullable=False),
    Column("detail", Text, nullable=False),
    sqlite_autoincrement=True,
)

plans = Table(
    "plans",
    metadata,
    Column("name", Text, primary_key=True),
    Column("key", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("tip", Text, nullable=False),
    Column("spec", LargeBinary, nullable=False),  # a PlanSpec message
)

tasks = Table(
    "tasks",
    metadata,
    Column("plan", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("record", LargeBinary, nullable=False),  # a TaskRecord message
)

dispatches = Table(
    "dispatches",
    metadata,
    Column("plan", Text, primary_key=True),
    Column("task", Text, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("record", LargeBinary, nullable=False),  # a DispatchRecord message
)

inbox = Table(
    "inbox",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("plan", Text, nullable=False),
    Column("record", LargeBinary, nullable=False),  # an InboxMessage message
)

# The last task event from each relay that has taken effect.
mail_cursors = Table(
    "mail_cursors",
    metadata,
    Column("relay", Text, primary_key=True),
    Column("sequence", BigInteger, nullable=False),
)

grants = Table(
    "grants",
    metadata,
    Column("job", Text, primary_key=True),
    Column("record", LargeBinary, nullable=False),  # a Grant message
)
