"""Alerts about this host's jobs and tasks, which are sent even with no controller present."""
