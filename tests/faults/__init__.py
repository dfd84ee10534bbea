"""Faults on purpose, and a checker that holds what followed against docs/promises.md."""
