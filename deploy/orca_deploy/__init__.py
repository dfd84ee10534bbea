"""Looks at a host, and builds, sends and starts its relay."""
