"""Callers other than the owner: what a job has been granted, and the passage that jobs and devices share."""
