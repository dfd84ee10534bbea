"""Starting at boot by the crontab. tests/relay/reboots/test_real_reboot.py has real systemd and cron."""

from tests.lab.reboots import Machine
from tests.lab.waiting import eventually

OWN_LINES = b"# caf\xe9\nMAILTO=''\n\n5 4 * * * backup \\% done\n"


def check(lab, host="big"):
    (found,) = [each for each in lab.json("hosts", "doctor", host)["checks"] if each["name"] == "autostart"]
    return found


def test_a_host_starts_its_relay_at_boot_until_it_is_told_not_to_and_the_user_s_lines_stay(lab):
    machine = Machine(lab, add=False)
    big = machine.host
    big.crontab.write_bytes(OWN_LINES)

    assert "starts at boot, by the line" in lab.add("big", "--dir", "~/it's 100%").err
    installed = big.crontab.read_bytes()
    assert installed.startswith(OWN_LINES) and installed.count(b"@reboot") == 1
    assert check(lab)["status"] == "ok"
    assert "boot" not in lab.cli("hosts", "set", "big", "--autostart").err
    assert big.crontab.read_bytes() == installed

    big.crontab.write_bytes(OWN_LINES)
    assert "is gone" in check(lab)["detail"] and "hosts set big --autostart" in check(lab)["fix"]
    lab.cli("hosts", "set", "big", "--autostart")
    lab.run("server", "echo x >>runs; sleep 1000", "--restart", "--cwd", "~")
    eventually((big.home / "runs").exists)
    lab.cli("controller", "stop")
    machine.reboot()
    eventually(lambda: (big.home / "runs").read_text() == "x\nx\n")
    assert not lab.controller_pid()

    assert "no longer starts at boot" in lab.cli("hosts", "set", "big", "--no-autostart").err
    assert big.crontab.read_bytes() == OWN_LINES and check(lab)["status"] == "ok"
    lab.cli("hosts", "set", "big", "--autostart")
    lab.cli("rm", "--stop", "server")
    lab.cli("hosts", "remove", "big", "--uninstall")
    assert big.crontab.read_bytes() == OWN_LINES


def test_a_host_with_no_way_to_start_at_boot_is_added_and_says_so_once(lab):
    big = lab.sshd()
    big.tool("crontab", f'[ "$1" = - ] && touch {big.crontab}; echo "crontab: Permission denied" >&2; exit 1')

    said = lab.add("big").err
    assert said.count("cannot be made to start at boot") == 1 and "cron: crontab: Permission denied" in said
    assert not big.crontab.exists()  # a table that cannot be read is not written over
    assert "boot" not in lab.cli("run", "--cwd", "~", "--wait", "--", "true").err
    assert check(lab)["status"] == "warning"
    assert lab.error("hosts", "set", "big", "--autostart", status=1)["code"] == "unsupported_host"
    lab.cli("hosts", "set", "big", "--no-autostart")
    assert check(lab)["status"] == "ok"
