"""Pulling and merging a job's work into the user's own repository."""
