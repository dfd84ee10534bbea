"""Where `pip install` works, so does fetching a host's libraries."""

import base64
import functools
import http.server
import sys
import tarfile
import threading
import zipfile
from importlib import metadata

import pytest

from orca_deploy import bundle, pip_settings, platforms
from orca_proto.errors import FleetError

LIBRARY = f"ptyprocess-{metadata.version('ptyprocess')}"


class Mirror(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if self.headers["Authorization"] == "Basic " + base64.b64encode(b"me:secret").decode():
            super().do_GET()
        else:
            self.send_error(401)


@pytest.fixture
def mirror(tmp_path):
    """An index with one wheel, behind a password."""
    (folder := tmp_path / "mirror/simple/ptyprocess").mkdir(parents=True)
    with zipfile.ZipFile(folder / f"{LIBRARY}-py3-none-any.whl", "w") as wheel:
        fields = "Metadata-Version: 2.1\nName: {}\nVersion: {}\n".format(*LIBRARY.split("-"))
        wheel.writestr(f"{LIBRARY}.dist-info/METADATA", fields)
        wheel.writestr(f"{LIBRARY}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{LIBRARY}.dist-info/RECORD", "")
        wheel.writestr("from_the_mirror.py", "")
    handler = functools.partial(Mirror, directory=tmp_path / "mirror")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.asked, server.wheels = [], folder
        server.url = f"http://me:secret@127.0.0.1:{server.server_port}/simple"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_libraries_come_from_where_pip_conf_says(tmp_path, mirror):
    empty = mirror.url.replace("simple", "empty")
    settings = {
        "index": f"[global]\nindex-url = {mirror.url}\nfind-links = /no/such/folder\n",
        "extra": f"[global]\nindex-url = {empty}\n[install]\nextra_index_url =\n  {empty}2\n  {mirror.url}\n",
        "folder": f"[global]\nindex-url = {empty}\nno-index = yes\nfind-links = {mirror.wheels.as_uri()}\n",
    }
    for name, text in settings.items():
        mirror.asked.clear()
        write(tmp_path / name / ".config/pip/pip.conf", text)
        env = {"HOME": str(tmp_path / name), "XDG_CONFIG_DIRS": str(tmp_path)}

        layer = bundle.fetched(platforms.named("macos-aarch64"), "3.13", tmp_path / name, env, ["ptyprocess"])

        with tarfile.open(layer.path) as tar:
            assert "from_the_mirror.py" in tar.getnames()
        assert bool(mirror.asked) == (name != "folder")


def test_a_variable_that_was_set_after_the_controller_started_counts(lab, mirror):
    del lab.env["UV_OFFLINE"]
    lab.cli("controller", "start", env={"PIP_INDEX_URL": mirror.url.replace("simple", "stale")})

    bundling = ("hosts", "bundle", "linux-aarch64", "--python-version", "3.99")
    error = lab.error(*bundling, status=1, env={"PIP_INDEX_URL": mirror.url})

    assert {path.split("/")[1] for path in mirror.asked} == {"simple"} and "secret" not in str(error)


def test_pips_order_of_settings_is_kept_and_uvs_own_outrank_them(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "venv"))
    env = {"HOME": str(tmp_path), "XDG_CONFIG_DIRS": str(tmp_path / "xdg")}

    def index(**more):
        return pip_settings.for_uv(env | more).env.get("UV_DEFAULT_INDEX")

    for folder in (".pip", ".config/pip", "venv"):
        write(tmp_path / folder / "pip.conf", f"[global]\nindex-url = {folder}\n")
        assert index() == folder
    write(tmp_path / "named", "[global]\nindex-url = named\n")
    assert index(PIP_CONFIG_FILE=str(tmp_path / "named")) == "named"
    write(tmp_path / "xdg/pip/pip.conf", "[install]\nindex-url = install\n")
    assert [index(), index(PIP_INDEX_URL="variable")] == ["install", "variable"]
    assert index(PIP_CONFIG_FILE="/dev/null") is index(UV_INDEX_URL="uv") is None

    write(tmp_path / "Library/Application Support/pip/pip.conf", "[install]\nindex-url = mac\n")
    with monkeypatch.context() as mac:
        mac.setattr(sys, "platform", "darwin")
        assert index() == "mac"

    write(tmp_path / ".pip/pip.conf", "index-url = https://me:secret@mirror\n")
    with pytest.raises(FleetError, match=r"pip\.conf is not a valid INI file$"):
        index()
    write(tmp_path / ".config/uv/uv.toml", '[[index]]\nurl = "https://uv"\n')
    assert index() is None
