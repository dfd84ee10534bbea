"""Coding agents: which there are, how each is launched, and how prompts and answers reach it."""
