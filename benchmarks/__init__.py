"""Measurements through the real command line, beside ssh and tmux in the same run."""
