"""The table of verbs, held against the commands and the .proto files."""

import importlib
import pkgutil
from collections import Counter

import pytest
import typer

import orca_controller.api
import orca_proto.v1
import orca_relay.api
from orca_controller.auth.scopes import RESTRICTIONS
from orca_fleet.commands.main import app
from orca_machine.git.transfer import ObjectsServicer
from orca_proto.verbs import OWNER_ONLY, VERBS, Caller, may_call

TABLE = "VERBS in proto/orca_proto/verbs.py"
DECLARED = [call for verb in VERBS.values() for call in verb.calls]


def modules_of(package):
    for module in pkgutil.iter_modules(package.__path__):
        yield importlib.import_module(f"{package.__name__}.{module.name}")


def services():
    for module in modules_of(orca_proto.v1):
        if module.__name__.endswith("_pb2"):
            yield from module.DESCRIPTOR.services_by_name.values()


def is_on_hosts(service):
    """Only a controller calls these."""
    return service.name.startswith("Relay")


def controller_calls():
    for service in services():
        if not is_on_hosts(service):
            yield from (f"{service.name}/{method.name}" for method in service.methods)


def whole_service(call):
    return f"{call.partition('/')[0]}/*"


def test_every_command_has_a_row():
    commands = set(typer.main.get_command(app).commands)

    assert not commands - set(VERBS), f"add these commands to {TABLE}"
    assert not set(VERBS) - commands, f"these rows of {TABLE} have no command"


def test_every_call_to_the_controller_has_a_row():
    missing = [call for call in controller_calls() if not {call, whole_service(call)} & set(DECLARED)]

    assert not missing, f"say in {TABLE} who may make these calls"


@pytest.mark.parametrize("service", list(services()), ids=lambda service: service.name)
def test_every_call_has_a_method_that_serves_it(service):
    package = orca_relay.api if is_on_hosts(service) else orca_controller.api
    servicers = [ObjectsServicer]
    for module in modules_of(package):
        servicers += [each for name, each in vars(module).items() if name.endswith("Servicer")]
    calls = set(service.methods_by_name)
    closest = max(servicers, key=lambda each: len(calls & set(dir(each))))

    assert not calls - set(dir(closest)), f"add these methods to {closest.__module__}.{closest.__name__}"


def test_each_declared_call_exists_and_is_declared_once():
    known = {name for call in controller_calls() for name in (call, whole_service(call))}

    assert not set(DECLARED) - known, f"{TABLE} has calls that no .proto file has"
    assert not [call for call, times in Counter(DECLARED).items() if times > 1], f"{TABLE} has these twice"


def test_only_the_owner_is_given_a_whole_service():
    for verb in VERBS.values():
        for call, callers in verb.calls.items():
            assert callers == OWNER_ONLY or not call.endswith("*"), f"list each of {call} in {TABLE}"


def test_an_undeclared_call_is_denied():
    for call in ("Controller/Unheard", "HostAdmin/AddHost", "HostAdmin/*", "Relay/StartJob", ""):
        assert not [caller for caller in Caller if may_call(caller, call)]


def test_an_operator_may_do_all_that_a_viewer_may():
    assert all(may_call(Caller.OPERATOR, call) for call in DECLARED if may_call(Caller.VIEWER, call))


def test_a_renamed_call_does_not_escape_its_restriction():
    assert not [call for call, (caller, _) in RESTRICTIONS.items() if not may_call(caller, call)]
