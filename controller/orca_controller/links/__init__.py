"""The kinds of link to a host."""
