"""GitHub's published descriptions of its APIs, and its documented limits on a query."""

import functools
import json
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import parse_qsl

import graphql

from tests.lab.files import made_once

JOB_LOGS = "/repos/{owner}/{repo}/actions/jobs/{job_id}/logs"
# Any operation may answer with these, and the description leaves them out.
COMMON_STATUSES = {401, 403, 404, 410, 429}
_REST_PATHS = [JOB_LOGS]
_DESCRIPTIONS = {"cloud": "api.github.com.json", "enterprise": "ghes-3.19.json"}
_MAX_PAGE, _MAX_NODES = 100, 500_000
_HERE = Path(__file__).parent


class ApiError(Exception):
    """An error that GitHub answers with."""

    def __init__(self, kind, message):
        super().__init__(message)
        self.kind = kind


@functools.cache
def installed():
    """A folder with the schema, and with the REST operations that the stand-in has."""
    inputs = (_HERE / "package-lock.json").read_bytes() + Path(__file__).read_bytes()
    return made_once("github", inputs, _extract)


def _extract(folder):
    """The packages take 400 MB, so only what is needed stays."""
    assert shutil.which("npm"), "The GitHub stand-in needs npm."
    for name in ("package.json", "package-lock.json"):
        shutil.copy(_HERE / name, folder)
    subprocess.run(["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=folder, check=True)
    packages = folder / "node_modules/@octokit"
    shutil.copy(packages / "graphql-schema/schema.json", folder)
    for product, name in _DESCRIPTIONS.items():
        description = json.loads((packages / "openapi/generated" / name).read_bytes())
        shared = description["components"]["parameters"]
        operations = []
        for path in _REST_PATHS:
            for method, operation in description["paths"][path].items():
                parameters = [
                    shared[each["$ref"].rpartition("/")[2]] if "$ref" in each else each
                    for each in operation["parameters"]
                ]
                operations.append(operation | {"path": path, "method": method, "parameters": parameters})
        (folder / f"{product}.json").write_text(json.dumps(operations))
    shutil.rmtree(folder / "node_modules")


def rest_operation(product, method, path, query):
    """The operation and its path's parameters. Raises ValueError if the description does not allow it."""
    for operation in json.loads((installed() / f"{product}.json").read_bytes()):
        match = re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", operation["path"]), path)
        if not match or operation["method"] != method.lower():
            continue
        types = {(each["in"], each["name"]): each["schema"]["type"] for each in operation["parameters"]}
        for place, given in (("path", match.groupdict().items()), ("query", parse_qsl(query, True))):
            for name, value in given:
                if (place, name) not in types:
                    raise ValueError(f"{path} has no parameter {name}")
                if types[place, name] == "integer" and not value.isdecimal():
                    raise ValueError(f"{name} is an integer, and {value!r} is not")
        return operation, match.groupdict()
    raise ValueError(f"{method} {path} is no REST operation that the stand-in has")


@functools.cache
def schema():
    introspection = json.loads((installed() / "schema.json").read_bytes())
    built = graphql.build_client_schema(introspection, assume_valid=True)
    # The schema says Int, which has 32 bits. GitHub sends larger numbers all the same.
    built.type_map["CheckRun"].fields["databaseId"].type = graphql.GraphQLScalarType("LongInt")
    return built


@functools.lru_cache
def parse(query):
    """Raises GraphQLError unless the schema allows the query."""
    document = graphql.parse(query)
    if errors := graphql.validate(schema(), document):
        raise errors[0]
    return document


def points(document, operation, variables):
    """What a query costs. Raises ApiError if it breaks a limit on pages or nodes."""
    values = graphql.get_variable_values(schema(), operation.variable_definitions or (), variables)
    if isinstance(values, list):
        raise values[0]
    fragments = {each.name.value: each for each in document.definitions if each.kind == "fragment_definition"}

    def fields(parent, selection_set):
        for each in selection_set.selections:
            if each.kind == "field":
                yield parent, each
                continue
            fragment = fragments[each.name.value] if each.kind == "fragment_spread" else each
            condition = fragment.type_condition
            narrowed = schema().type_map[condition.name.value] if condition else parent
            yield from fields(narrowed, fragment.selection_set)

    def connections(parent, selection_set, times):
        """For each connection, how often it is fetched and its page size, if all pages are full."""
        for owner, node in fields(parent, selection_set):
            if not node.selection_set:
                continue
            field = schema().get_field(owner, node.name.value)
            result, size = graphql.get_named_type(field.type), 1
            if result.name.endswith("Connection"):
                selected = {each.name.value for _, each in fields(result, node.selection_set)}
                arguments = graphql.get_argument_values(field, node, values)
                size = _page_size(node.name.value, arguments, selected)
                yield times, size
            yield from connections(result, node.selection_set, times * size)

    found = list(connections(schema().get_root_type(operation.operation), operation.selection_set, 1))
    nodes = sum(times * size for times, size in found)
    if nodes > _MAX_NODES:
        message = f"This query requests up to {nodes:,} possible nodes which exceeds the maximum limit"
        raise ApiError("MAX_NODE_LIMIT_EXCEEDED", f"{message} of {_MAX_NODES:,}.")
    return max(1, (sum(times for times, _ in found) + 50) // 100)


def _page_size(name, arguments, selected):
    sizes = [arguments[key] for key in ("first", "last") if arguments.get(key) is not None]
    if not sizes and not selected & {"nodes", "edges"}:
        return 0
    if len(sizes) != 1:
        message = f"You must provide a `first` or `last` value to properly paginate the `{name}` connection."
        raise ApiError("MISSING_PAGINATION_BOUNDARIES", message)
    if not 1 <= sizes[0] <= _MAX_PAGE:
        message = f"Requesting {sizes[0]} records on the `{name}` connection is outside 1 to {_MAX_PAGE}."
        raise ApiError("EXCESSIVE_PAGINATION", message)
    return sizes[0]
