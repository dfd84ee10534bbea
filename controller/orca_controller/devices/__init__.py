"""Paired browsers: who they are, and what each scope lets them ask."""
