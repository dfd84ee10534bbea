"""All that a program may have been written against, as one fact a line."""

import dataclasses
import enum
import importlib
import inspect
import pkgutil
import struct
from pathlib import Path

import typer

import orca_fleet
import orca_proto.v1
from orca_fleet.commands.main import app
from orca_proto.errors import Code
from orca_relay.holder import protocol

FROZEN = Path(__file__).with_name("surface.txt")


def _enums(owner):
    for kind in owner.enum_types_by_name.values():
        yield from (f"proto {kind.full_name}.{value.name} = {value.number}" for value in kind.values)


def _message(message):
    yield from _enums(message)
    for field in message.fields:
        named = field.message_type or field.enum_type
        form = "repeated" if field.is_repeated else "optional" if field.has_presence else "plain"
        yield f"proto {field.full_name} = {field.number} {form} {named.name if named else field.type}"
    for nested in message.nested_types:
        yield from _message(nested)


def _wire():
    for module in pkgutil.iter_modules(orca_proto.v1.__path__):
        if module.name.endswith("_pb2"):
            file = importlib.import_module(f"orca_proto.v1.{module.name}").DESCRIPTOR
            yield from _enums(file)
            for message in file.message_types_by_name.values():
                yield from _message(message)
            for call in (call for each in file.services_by_name.values() for call in each.methods):
                given = "stream " * call.client_streaming + call.input_type.name
                returned = "stream " * call.server_streaming + call.output_type.name
                yield f"proto {call.full_name}({given}) {returned}"


def _holder():
    for name, value in vars(protocol).items():
        if isinstance(value, struct.Struct):
            yield f"holder {name} = {value.format}"
        elif isinstance(value, enum.EnumType) and value.__module__ == protocol.__name__:
            yield from (f"holder {name}.{each.name} = {each.value}" for each in value)


def _commands(command, path):
    yield f"command {path} needs {sorted(each.name for each in command.params if each.required)}"
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    yield from (f"command {path} argument {at} takes {each.nargs}" for at, each in enumerate(arguments))
    for option in (each for each in command.params if each not in arguments):
        value = "" if option.is_flag else " VALUE" + "..." * option.multiple
        yield from (f"command {path} {flag}{value}" for flag in (*option.opts, *option.secondary_opts))
    for name, each in getattr(command, "commands", {}).items():
        yield from _commands(each, f"{path} {name}")


def _call(name, function):
    """A new parameter changes no fact, as long as it has a default and moves no other."""
    for at, each in enumerate(inspect.signature(function).parameters.values()):
        place = "by name" if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else f"at {at}"
        if each.kind is each.VAR_KEYWORD and (keys := getattr(each.annotation, "__args__", None)):
            yield from (f"python {name}({key} by name)" for key in getattr(keys[0], "__annotations__", ()))
        elif each.name != "self":
            yield f"python {name}({each.name} {place})"
    every = inspect.signature(function).parameters.values()
    needed = [each.name for each in every if each.default is each.empty and "VAR" not in each.kind.name]
    yield f"python {name} needs {needed[1:]}"


def _python():
    """The fields of the models are the keys of the JSON too."""
    yield from (f"error {code.value}" for code in Code)
    for name in orca_fleet.__all__:
        yield f"python {name}"
        if dataclasses.is_dataclass(value := getattr(orca_fleet, name)):
            yield from (f"python {name}.{field.name}" for field in dataclasses.fields(value))
        elif inspect.isclass(value):
            for member, function in inspect.getmembers(value, inspect.isfunction):
                if member == "__init__" or not member.startswith("_"):
                    yield from _call(f"{name}.{member}", function)


def current():
    return {*_wire(), *_holder(), *_commands(typer.main.get_command(app), "orca-fleet"), *_python()}


def frozen():
    return set(FROZEN.read_text().splitlines())


def grow():
    FROZEN.touch()
    FROZEN.write_text("".join(f"{fact}\n" for fact in sorted(frozen() | current())))
