"""The events that a rule for alerts can have. The command line reads this, so it imports nothing."""

EVENTS = (
    *("waiting", "blocked", "done", "exited", "task-failed", "question"),
    *("gate", "held", "plan-done", "host-lost", "pull-request"),
)
