"""The environment of a sandbox, and the proxies of its host."""

import base64
import os
import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote, urlsplit

from orca_machine.daemon.paths import HOME_VARIABLE
from orca_proto.destinations import LOOPBACK_NAMES
from orca_proto.errors import Code, FleetError
from orca_relay.sandbox import user_paths
from orca_relay.sandbox.folder import PATH_VARIABLE, Policy

# Above the ports that the kernel hands out, and used by no well-known service.
PROXY_PORT = 61080

_SECRET_NAME = re.compile(
    r"SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|(TOKEN|API_?KEY)(_|$)|(^|_)(KEY|AUTH|PAT|PASS|DSN|COOKIE|SESSION)(_|$)",
    re.IGNORECASE,
)
_URL_WITH_LOGIN = re.compile(r"://[^/\s]*@")
# These name sockets and folders that a sandbox does not have, or cannot write.
_OF_THE_HOST = (
    *("XDG_*", "SSH_*", "DBUS_*", "DISPLAY", "WAYLAND_DISPLAY", "WSL_INTEROP", "DOCKER_HOST", "KRB5CCNAME"),
    *("TMPDIR", "ZDOTDIR", "BASH_ENV", "*_PROXY", "*_proxy", "GOBIN", "NPM_CONFIG_PREFIX"),
    # The user's git settings, in which any value may be a credential.
    *(f"GIT_CONFIG_{each}" for each in ("GLOBAL", "COUNT", "KEY_*", "VALUE_*", "PARAMETERS")),
)
# Folders that a build writes to. Where the sandbox cannot, each tool's default in its home is used.
_CACHES = (
    *("CARGO_HOME", "CARGO_TARGET_DIR", "GOPATH", "GOMODCACHE", "GOCACHE", "UV_CACHE_DIR", "PIP_CACHE_DIR"),
    *("npm_config_cache", "NPM_CONFIG_CACHE", "YARN_CACHE_FOLDER", "CCACHE_DIR"),
)
# The host's folders on PATH are read-only, so installers are sent to this one in the sandbox's home.
_INSTALLED = ".installed"
_INSTALL_PREFIXES = ("GOPATH", "CARGO_INSTALL_ROOT", "npm_config_prefix")
_INSTALL_BINS = ("UV_TOOL_BIN_DIR", "UV_PYTHON_BIN_DIR", "PIPX_BIN_DIR")


def matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, each) for each in patterns)


def from_login(login: Mapping[str, str], policy: Policy, secrets: Sequence[str] = ()) -> dict[str, str]:
    """What a sandbox gets of the login. `secrets` are patterns for those that it gets nevertheless."""
    home = user_paths.home_of(login)
    writable = [home, Path(login.get("HOME", home)), *map(Path, policy.write.values())]

    def is_kept(name: str, value: str) -> bool:
        if name in _CACHES:
            return any(map(Path(value).is_relative_to, writable))
        if matches(name, _OF_THE_HOST):
            return False
        return matches(name, secrets) or not (_SECRET_NAME.search(name) or _URL_WITH_LOGIN.search(value))

    kept = {name: value for name, value in login.items() if is_kept(name, value)}
    return kept | {"HOME": str(home), HOME_VARIABLE: str(home / ".cache/orca-fleet")}


def with_install_folder(env: Mapping[str, str], policy: Policy) -> dict[str, str]:
    """A variable stays if it names a folder that the user lets the sandbox write."""
    prefix = f"{env['HOME']}/{_INSTALLED}"
    folders = dict.fromkeys(_INSTALL_PREFIXES, prefix) | dict.fromkeys(_INSTALL_BINS, f"{prefix}/bin")
    nvm = env.get("NVM_DIR") or f"{env['HOME']}/.nvm"
    if os.path.isdir(nvm):
        # `nvm use` refuses a prefix whose text does not start with nvm's folder. npm takes the `..` out.
        folders["npm_config_prefix"] = os.path.join(nvm, os.path.relpath(prefix, nvm))
    moved = {
        name: folder
        for name, folder in folders.items()
        if not any(map(Path(env.get(name, "")).is_relative_to, policy.write.values()))
    }
    return {**env, **moved, "PATH": ":".join([f"{prefix}/bin", *os.get_exec_path(env)])}


def with_proxy(env: Mapping[str, str]) -> dict[str, str]:
    """The last step, after the project's variables and the caller's."""
    url, direct = f"http://127.0.0.1:{PROXY_PORT}", ",".join(LOOPBACK_NAMES)
    added = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": direct}
    added |= {name.lower(): value for name, value in added.items()}
    return {**env, **added, "NODE_USE_ENV_PROXY": "1", PATH_VARIABLE: env.get("PATH", "")}


def _value(env: Mapping[str, str], name: str) -> str:
    return env.get(name.lower()) or env.get(name) or ""


def host_proxies(env: Mapping[str, str]) -> dict[str, tuple[str, int, bytes]]:
    """As the proxy's settings have them."""
    found = {}
    for scheme in ("http", "https"):
        name = f"{scheme.upper()}_PROXY"
        name = name if _value(env, name) else "ALL_PROXY"
        if not (text := _value(env, name)):
            continue
        try:
            url = urlsplit(text if "://" in text else f"http://{text}")
            if url.scheme != "http" or not url.hostname:
                raise ValueError
            login = f"{unquote(url.username or '')}:{unquote(url.password or '')}".encode()
            header = b"Proxy-Authorization: Basic %s\r\n" % base64.b64encode(login) if url.username else b""
            found[scheme] = url.hostname, url.port or 80, header
        except ValueError:
            fault = f"{name} is not an http:// URL, and a sandbox can go through no other kind of proxy"
            raise FleetError(
                Code.FAILED, fault, f"Give it one with --env {name.lower()}=http://NAME:PORT."
            ) from None
    return found


def no_proxy(env: Mapping[str, str]) -> list[str]:
    return _value(env, "NO_PROXY").lower().replace(",", " ").split()
