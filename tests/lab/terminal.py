"""A user's terminal: a real PTY, with an emulator that answers queries as a terminal does."""

import contextlib
import fcntl
import os
import struct
import subprocess
import termios
import threading

import pyghostty

from tests.lab.waiting import DEADLINE, eventually


def spawn_on_pty(argv, env, cwd, columns, rows):
    """Returns the process and both ends of its controlling terminal."""
    master, slave = os.openpty()
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
    settings = termios.tcgetattr(slave)
    process = subprocess.Popen(
        ["setsid", "--ctty", *argv], stdin=slave, stdout=slave, stderr=slave, env=env, cwd=cwd
    )
    return process, master, slave, settings


class Terminal:
    def __init__(self, argv, env, cwd, columns=80, rows=24):
        self.process, self._master, self._slave, self._settings = spawn_on_pty(argv, env, cwd, columns, rows)
        self.received = bytearray()
        self.reading = threading.Event()
        self.reading.set()
        self._lock = threading.Lock()
        self._emulator = pyghostty.Terminal(columns, rows)
        self._emulator.on_reply(self.type)
        self._thread = threading.Thread(target=self._read, daemon=True)
        self._thread.start()

    def type(self, keys):
        os.write(self._master, keys.encode() if isinstance(keys, str) else keys)

    def resize(self, columns, rows):
        self.look(lambda emulator: emulator.resize(columns, rows))
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def look(self, read):
        with self._lock:
            return read(self._emulator)

    def text(self):
        return self.look(lambda emulator: emulator.text())

    def mode(self, number):
        return self.look(lambda emulator: emulator.mode(number))

    def sees(self, text):
        eventually(lambda: text in self.text(), lambda: f"{text!r} on the screen:\n{self.text()}")

    def finish(self):
        """The exit status, once all that the program wrote has been shown."""
        status = self.process.wait(DEADLINE)
        self.settings_kept = termios.tcgetattr(self._master) == self._settings
        self._close_slave()
        self._thread.join(DEADLINE)
        return status

    def close(self):
        self.process.kill()
        self.process.wait()
        self.reading.set()
        self._close_slave()
        self._thread.join(DEADLINE)
        os.close(self._master)

    def _close_slave(self):
        if self._slave is not None:
            os.close(self._slave)
        self._slave = None

    def _read(self):
        with contextlib.suppress(OSError):
            while self.reading.wait() and (data := os.read(self._master, 65536)):
                with self._lock:
                    self.received += data
                    self._emulator.feed(data)
