"""Daemons: where their files are, starting and ending them, and their background work."""
