"""Remembering what has been pushed, and following pull requests."""
