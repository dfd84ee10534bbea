"""Administering the relay and its host: upgrades, repairs, health checks, ports and uninstalling."""
