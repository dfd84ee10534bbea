"""The methods that a page can call. orca_proto/verbs.py says which device may have them carried out.

A call is {"id", "method", ...}. It gets any {"id", "item"}, then {"id", "result"} or {"id", "error"}.
`cli/generate` writes their types for the page's scripts.
"""

from orca_fleet.web.methods import launching, reviewing, steering, terminals, uploads, watching
from orca_fleet.web.methods.base import METHODS

__all__ = ["METHODS", "launching", "reviewing", "steering", "terminals", "uploads", "watching"]
