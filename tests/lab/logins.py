"""An sshd that wants a password and then a one-time code, checked by a PAM stack of its own."""

from tests.lab.sshd import with_mounts

PASSWORD = "correct horse"
_OPTIONS = (
    *("UsePAM yes", "PermitRootLogin yes", "PasswordAuthentication yes", "KbdInteractiveAuthentication yes"),
    "AuthenticationMethods password,keyboard-interactive",
)
_CHECK = """\
PATH=/usr/bin:/bin; cd "$(dirname "$0")"
said=$(tr -d '\\0')
echo . >> attempts
if [ -e passed ]; then [ "$said" = "$(cat code)" ] && rm passed code
else [ "$said" = '{password}' ] && touch passed; fi
"""


class TwoFactors:
    def __init__(self, lab, name="big", **settings):
        self._pam = lab.folder / f"pam-{name}"
        self._pam.mkdir()
        self._codes = iter(range(424242, 999999))
        (self._pam / "check").write_text(_CHECK.format(password=PASSWORD))
        (self._pam / "attempts").touch()
        (self._pam / "sshd").write_text(
            f"auth requisite pam_exec.so quiet expose_authtok /bin/sh {self._pam}/check\n"
            + "".join(f"{kind} required pam_permit.so\n" for kind in ("auth", "account", "session"))
        )
        prefix = with_mounts(("--bind", self._pam, "/etc/pam.d"))
        self.host = lab.sshd(name, options=_OPTIONS, prefix=prefix, **settings)

    @property
    def attempts(self):
        return len((self._pam / "attempts").read_text().split())

    def answer(self, terminal):
        """Logs in at a terminal where a command is asking."""
        code = str(next(self._codes))
        (self._pam / "code").write_text(code)
        terminal.sees("'s password:")
        terminal.type(f"{PASSWORD}\r")
        terminal.sees(") Password:")
        terminal.type(f"{code}\r")
        assert terminal.finish() == 0, terminal.text()
        assert PASSWORD.encode() not in terminal.received and terminal.settings_kept
