"""Checking an agent's work on its host, and sending failures and conflicts back to it."""
