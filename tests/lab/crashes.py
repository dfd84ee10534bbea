"""Ending daemons as a crash would."""

import psutil


def kill_relay_and_supervisor(lab):
    relay = lab.relay_pid()
    lab.kill(lab.controller_pid())
    lab.kill(psutil.Process(relay).ppid())
    lab.kill(relay)
