"""Coding agents: which there are, what each is doing, and how prompts and answers reach it."""
