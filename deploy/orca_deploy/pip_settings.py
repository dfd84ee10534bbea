"""pip's settings for reaching an index, in uv's terms. uv reads none of them itself.

They are read from where pip's manual says, as an install by pipx or uv has no pip to ask.
"""

import configparser
import os
import sys
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from orca_proto.errors import Code, FleetError

_UV_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL")
_UV_INDEX_KEYS = {"index", "index-url", "extra-index-url", "no-index"}
_YES = ("y", "yes", "t", "true", "on", "1")


class ForUv(NamedTuple):
    arguments: list[str]
    # An index's URL may hold a password, which other users could read on a command line.
    env: dict[str, str]


def for_uv(env: Mapping[str, str]) -> ForUv:
    """What to add to `uv pip install`. Whatever the user has told uv itself stays as it is."""
    if _uv_has_an_index(env):
        return ForUv([], {})
    pip = _read(env)
    found = {
        "UV_DEFAULT_INDEX": pip.get("index-url", ""),
        "UV_INDEX": " ".join(pip.get("extra-index-url", "").split()),
        "UV_FIND_LINKS": ",".join(_existing(pip.get("find-links", "").split(), env)),
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
        "SSL_CERT_FILE": _from_home(pip.get("cert", ""), env),
        "SSL_CLIENT_CERT": _from_home(pip.get("client-cert", ""), env),
        "HTTP_PROXY": pip.get("proxy", ""),
        "HTTPS_PROXY": pip.get("proxy", ""),
    }
    if found["UV_INDEX"]:
        found["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # pip looks in all of them, and uv in the first
    if found["UV_INDEX"] or found["UV_DEFAULT_INDEX"]:
        found["UV_SYSTEM_CERTS"] = "true"  # pip trusts the system's certificates, and uv only its own
    if pip.get("keyring-provider") in ("import", "subprocess"):
        found["UV_KEYRING_PROVIDER"] = "subprocess"
    arguments = ["--no-index"] if pip.get("no-index", "").lower() in _YES else []
    return ForUv(arguments, {name: value for name, value in found.items() if value and not env.get(name)})


def _read(env: Mapping[str, str]) -> dict[str, str]:
    """A variable outranks any file, [install] outranks [global], and a later file an earlier one."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for file in _files(env):
        parser = configparser.RawConfigParser()
        try:
            parser.read(file, "utf-8")
        except (configparser.Error, UnicodeError):  # its message would quote a line, maybe with a password
            raise FleetError(Code.BAD_INPUT, f"pip's {file} is not a valid INI file", "Fix it.") from None
        for name in sections.keys() & parser.sections():
            sections[name] |= {_option(key): value for key, value in parser.items(name)}
    variables = {_option(name[4:]): value for name, value in env.items() if name.startswith("PIP_")}
    layers = (*sections.values(), variables)
    return {key: value for layer in layers for key, value in layer.items() if value}


def _option(name: str) -> str:
    return name.lower().replace("_", "-").removeprefix("--")


def _files(env: Mapping[str, str]) -> list[Path]:
    named = env.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    if sys.platform == "darwin":
        system = [Path("/Library/Application Support/pip")]
        own = _home(env) / "Library/Application Support/pip"
        own = own if own.is_dir() else _home(env) / ".config/pip"
    else:
        system = [*(each / "pip" for each in _system_folders(env)), Path("/etc")]
        own = _config_home(env) / "pip"
    user = [] if os.path.exists(named) else [_home(env) / ".pip", own]
    files = [folder / "pip.conf" for folder in (*system, *user, Path(sys.prefix))]
    return [*files, Path(named)] if named else files


def _uv_has_an_index(env: Mapping[str, str]) -> bool:
    if any(map(env.get, _UV_INDEX_VARIABLES)):
        return True
    files = [folder / "uv/uv.toml" for folder in (_config_home(env), *_system_folders(env), Path("/etc"))]
    for file in [Path(env["UV_CONFIG_FILE"])] if env.get("UV_CONFIG_FILE") else files:
        try:
            settings = tomllib.loads(file.read_text("utf-8"))
        except (OSError, ValueError):  # uv names a file of its own that it cannot read
            continue
        if _UV_INDEX_KEYS & {*settings, *settings.get("pip", ())}:
            return True
    return False


def _existing(places: list[str], env: Mapping[str, str]) -> list[str]:
    """pip passes over a folder that is not there, where uv would fail."""
    paths = (_from_home(each.removeprefix("file://"), env) for each in places)
    return [each for each in paths if "://" in each or os.path.exists(each)]


def _from_home(path: str, env: Mapping[str, str]) -> str:
    return str(_home(env) / path[2:]) if path.startswith("~/") else path


def _home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or Path.home())


def _config_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("XDG_CONFIG_HOME") or _home(env) / ".config")


def _system_folders(env: Mapping[str, str]) -> list[Path]:
    return [Path(each) for each in (env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
