"""The repositories in which bases and results rest, and moving code through them."""
