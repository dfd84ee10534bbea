"""All code that is particular to one agent: a module for each, with a subclass of `base.Adapter`.

The modules here are found by listing the folder, so a new one needs no registration.
"""

import functools
import importlib
import pkgutil

from orca_relay.agents.adapters.base import Adapter

# The keys of an agent's row whose value names an adapter, each with the method that it selects.
ROW_KEYS = {
    "hooks": "attach_hooks",
    "trust": "trust_folder",
    "keymap": "key_bindings",
    "transcripts": "transcript_store",
}
_DEFAULT = Adapter()


@functools.cache
def by_name() -> dict[str, Adapter]:
    found = {}
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        for value in vars(importlib.import_module(module.name)).values():
            if isinstance(value, type) and issubclass(value, Adapter) and value.name:
                found[value.name] = value()
    return found


def find(name: str) -> Adapter:
    """Returns the defaults for "none", and for an agent that has no adapter."""
    return by_name().get(name, _DEFAULT)


def names_for(key: str) -> list[str]:
    """The adapters that one of the `ROW_KEYS` may name: those that override its method."""
    method = ROW_KEYS[key]
    default = getattr(Adapter, method)
    return [name for name, each in by_name().items() if getattr(type(each), method) is not default]


def session_variables() -> list[str]:
    return [name for each in by_name().values() for name in each.session_variables]
