"""A PostgreSQL server on loopback, which asks for a password."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

import psycopg

from tests.lab import system
from tests.lab.waiting import eventually

PASSWORD = "hush/p@ss"


def _program(name):
    found = system.find(name)
    assert found, "PostgreSQL is not installed. tests/run names all that is missing."
    return found


class Postgres:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="orca-lab-postgres-"))  # pytest's own are private
        self.process, self.port, self._made = None, 0, 0
        self._as_user = {"cwd": self.folder, "env": {"PATH": os.defpath}}
        (self.folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # which it refuses to run as
            nobody = pwd.getpwnam("nobody")
            self._as_user |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (self.folder, self.folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        options = [
            "--username=lab",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--no-sync",
        ]
        subprocess.run(
            [_program("initdb"), *options, "data"], check=True, stdout=subprocess.DEVNULL, **self._as_user
        )

    def start(self, *, same_port=False):
        if not same_port:
            with socket.create_server(("127.0.0.1", 0)) as free:
                self.port = free.getsockname()[1]
        settings = [
            f"--port={self.port}",
            "--listen_addresses=127.0.0.1",
            "--unix_socket_directories=",
            "--fsync=off",
        ]
        log = self.folder / "log"
        with log.open("w") as file:
            self.process = subprocess.Popen(
                [_program("postgres"), "-D", "data", *settings], stderr=file, **self._as_user
            )
        eventually(
            lambda: "ready to accept" in log.read_text() or self.process.poll() is not None, log.read_text
        )
        if self.process.poll() is not None:
            assert "Address already in use" in log.read_text() and not same_port, log.read_text()
            self.start()

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait()

    def url(self, name):
        return f"postgresql://lab:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/{name}"

    def database(self):
        """The URL of a new one."""
        self._made += 1
        self.ask(self.url("postgres"), f"CREATE DATABASE fleet{self._made}")
        return self.url(f"fleet{self._made}")

    def ask(self, url, query):
        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(query)
            return cursor.description and cursor.fetchall()

    def close(self):
        shutil.rmtree(self.folder)
