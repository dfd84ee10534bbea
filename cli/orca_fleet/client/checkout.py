"""Has moved."""

from orca_machine.checkout import without_credentials

__all__ = ["without_credentials"]
