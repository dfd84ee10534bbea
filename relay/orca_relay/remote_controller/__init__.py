"""Keeping a controller running on this host, for `controller use`."""
