"""Callers other than the owner: jobs with a grant, and paired devices."""
