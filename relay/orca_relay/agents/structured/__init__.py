"""Agents that speak a protocol on pipes, in place of drawing on a terminal."""
