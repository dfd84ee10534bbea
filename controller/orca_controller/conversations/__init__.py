"""Conversations across hosts: finding, resuming and moving them."""
