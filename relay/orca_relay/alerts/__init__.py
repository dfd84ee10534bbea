"""Telling a person what has happened on this host, with no controller present."""
