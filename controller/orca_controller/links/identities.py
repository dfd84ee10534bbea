"""Proving who we are to a server, as ssh would: keys and certificates first, then what the user types."""

import asyncio
import contextlib
import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import asyncssh

from orca_controller.links.host_keys import HostKeys
from orca_controller.links.login import Login, NeedsOpenSsh
from orca_controller.links.ssh_config import SshConfig, has_keychain
from orca_proto.errors import Code, FleetError

_TYPED = "what you typed"


class _LockedKey(asyncssh.SSHKeyPair):
    """Its passphrase is asked for only once the server has said that it would take the key."""

    _key_type = "local"

    def __init__(self, path: Path, public: asyncssh.SSHKey, client: "Client") -> None:
        algorithms = public.sig_algorithms
        super().__init__(public.algorithm, public.algorithm, algorithms, algorithms, public.public_data, None)
        self._path = path
        self._client = client

    async def sign_async(self, data: bytes) -> bytes:
        key = await self._client.unlock(self._path)
        if key is None:
            raise ValueError("it stays locked")  # asyncssh goes on to the next
        return key.sign(data, self.sig_algorithm)


class _Keys(list[asyncssh.SSHKeyPair]):
    """An empty list would make asyncssh load default keys, and None would turn the agent off."""

    def __bool__(self) -> bool:
        return True


def _public_key(path: Path) -> asyncssh.SSHKey | None:
    for source in (Path(f"{path}.pub"), path):
        with contextlib.suppress(OSError, ValueError):
            return asyncssh.read_public_key(source)
    return None


def _with_certificates(
    pair: asyncssh.SSHKeyPair, certificates: Sequence[asyncssh.SSHCertificate]
) -> list[asyncssh.SSHKeyPair]:
    pairs = []
    for certificate in certificates:
        if certificate.key.public_data == pair.key_public_data:
            pairs.append(copy.copy(pair))
            pairs[-1].set_certificate(certificate)
    return [*pairs, pair]


class Client(HostKeys):
    """Answers asyncssh for one connection. The constructor reads files."""

    def __init__(self, config: SshConfig, login: Login, may_fall_back: bool) -> None:
        super().__init__(config, login)
        self._may_fall_back = may_fall_back
        # What became of each file, and what else was offered.
        self.tried: list[str] = []
        self._keys = _Keys()
        self._public: list[asyncssh.SSHKey] = []
        self._certificates: list[asyncssh.SSHCertificate] = []
        # These are in an old format that encrypts the public key too.
        self._locked_without_public_key: list[Path] = []
        self._tries = dict.fromkeys(("password", "keyboard-interactive"), config.password_prompts)
        self._given_up = False
        self._preface = ""
        for path in (*config.certificates, *(Path(f"{each}-cert.pub") for each in config.identities)):
            with contextlib.suppress(OSError, ValueError):
                self._certificates.append(asyncssh.read_certificate(path))
        locked = [pair for path in filter(Path.exists, config.identities) for pair in self._load(path)]
        self._keys += locked

    def _load(self, path: Path) -> list[asyncssh.SSHKeyPair]:
        """Returns the keys that need a passphrase, which are tried after the others."""
        public = _public_key(path)
        if public:
            self._public.append(public)
        try:
            (pair,) = asyncssh.load_keypairs([asyncssh.read_private_key(path)])
        except (OSError, ValueError) as error:  # like ssh, skip what cannot be used
            locked = "passphrase" in str(error).lower()
            self.tried.append(str(path) if locked else f"{path} (skipped: {error})")
            if locked and public:
                return _with_certificates(_LockedKey(path, public, self), self._certificates)
            if locked:
                self._locked_without_public_key.append(path)
        else:
            self.tried.append(str(path))
            self._keys += _with_certificates(pair, self._certificates)
        return []

    def options(self) -> dict[str, Any]:
        config = self._config
        use_agent = bool(config.agent) and (bool(self._public) or not config.identities_only)
        if use_agent:
            self.tried.append("ssh-agent")
        wanted = [key.public_data for key in self._public]
        wanted += [certificate.public_data for certificate in self._certificates]
        return {
            "client_keys": self._keys,
            "agent_path": config.agent if use_agent else None,
            "agent_identities": wanted if config.identities_only else None,
            "preferred_auth": config.methods,
        }

    async def unlock(self, path: Path) -> asyncssh.SSHKey | None:
        if self._may_fall_back and (because := await self._why_ssh_should_unlock(path)):
            self.refusal = NeedsOpenSsh(FleetError(Code.AUTH_FAILED, f"{path} has a passphrase"), because)
            self._given_up = True
            return None
        for _ in range(self._config.password_prompts):
            passphrase = await self._login.passphrase(f"Enter passphrase for key '{path}': ")
            if not passphrase:
                break
            with contextlib.suppress(OSError, ValueError):
                return await asyncio.to_thread(asyncssh.read_private_key, path, passphrase)
        return None

    async def _why_ssh_should_unlock(self, path: Path) -> str:
        if self._config.adds_keys_to_agent and self._config.agent:
            return f"{path} has a passphrase, and your ssh config sets AddKeysToAgent"
        if await has_keychain():
            return f"{path} has a passphrase, and only ssh can look for it in the Keychain"
        return ""

    def auth_banner_received(self, msg: str, lang: str) -> None:
        """Some banners hold the address at which the login is to be approved."""
        self._login.tell(msg)

    async def public_key_auth_requested(self) -> Sequence[asyncssh.SSHKeyPair] | None:
        while self._locked_without_public_key:
            if key := await self.unlock(self._locked_without_public_key.pop(0)):
                return _with_certificates(asyncssh.load_keypairs([key])[0], self._certificates)
        return None

    async def password_auth_requested(self) -> str | None:
        if not self._may_try("password"):
            return None
        return await self._ask(f"{self._config.user}@{self._config.host}'s password: ")

    def kbdint_auth_requested(self) -> str | None:
        return "" if self._may_try("keyboard-interactive") else None

    async def kbdint_challenge_received(
        self, name: str, instructions: str, lang: str, prompts: Sequence[tuple[str, bool]]
    ) -> list[str] | None:
        self._preface += "".join(f"{each.strip()}\n" for each in (name, instructions) if each.strip())
        answers = []
        for prompt, echo in prompts:
            # With the host in front, so that no server can pass its question off as another's.
            answer = await self._ask(
                f"({self._config.user}@{self._config.host}) {self._preface}{prompt}", echo
            )
            self._preface = ""
            if answer is None:
                return None
            answers.append(answer)
        return answers

    def _may_try(self, method: str) -> bool:
        self._tries[method] -= 1
        return self._tries[method] >= 0 and not self._given_up

    async def _ask(self, question: str, echo: bool = False) -> str | None:
        answer = await self._login.answer(question, echo=echo)
        self._given_up = answer is None
        if answer is not None and _TYPED not in self.tried:
            self.tried.append(_TYPED)
        return answer
