"""A seccomp filter for the two ways out that namespaces leave open.

The kernel's keyrings hold the user's Kerberos tickets and some programs' tokens. A vsock leads to the
hypervisor, which under WSL is Windows. io_uring could open one unseen, and so could a 32-bit program.
"""

import errno
import platform
import struct
from typing import NamedTuple

from orca_proto.errors import Code, FleetError

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
# Offsets in the kernel's `struct seccomp_data`.
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000
_IO_URING_SETUP = 425
_FIRST_OF_X32 = 0x40000000
_AF_VSOCK = 40


class _Numbers(NamedTuple):
    architecture: int
    socket: int
    # add_key, request_key and keyctl.
    keyring: tuple[int, int, int]


_BY_MACHINE = {
    "x86_64": _Numbers(0xC000003E, 41, (248, 249, 250)),
    "aarch64": _Numbers(0xC00000B7, 198, (217, 218, 219)),
}


def program() -> bytes:
    if not (numbers := _BY_MACHINE.get(platform.machine())):
        fault = f"there is no sandbox for {platform.machine()}, only for {' and '.join(_BY_MACHINE)}"
        raise FleetError(Code.FAILED, fault, "Choose another host, or add --no-sandbox.")
    # An instruction, how many to skip if it is true and if it is false, and its value.
    missing = (_RETURN, 0, 0, _FAIL_WITH | errno.ENOSYS)
    steps = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, numbers.architecture), missing]
    steps += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _FIRST_OF_X32), missing]
    for number in (*numbers.keyring, _IO_URING_SETUP):
        steps += [(_IF_EQUAL, 0, 1, number), missing]
    steps += [(_IF_EQUAL, 0, 3, numbers.socket), (_LOAD, 0, 0, _FIRST_ARGUMENT), (_IF_EQUAL, 0, 1, _AF_VSOCK)]
    steps += [(_RETURN, 0, 0, _FAIL_WITH | errno.EAFNOSUPPORT), (_RETURN, 0, 0, _ALLOW)]
    return b"".join(struct.pack("=HBBI", *step) for step in steps)
