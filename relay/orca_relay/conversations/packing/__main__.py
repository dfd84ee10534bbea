"""Reads a PackRequest from stdin, and writes a Packed to stdout."""

import os
import sys

from orca_proto import rpc
from orca_proto.errors import Code, FleetError
from orca_proto.v1.conversations_pb2 import Packed, PackRequest
from orca_relay.conversations.packing import copying


def main() -> None:
    request = PackRequest.FromString(sys.stdin.buffer.read())
    try:
        packed = copying.pack(request, os.environ)
    except FleetError as error:
        packed = Packed(error=rpc.to_wire(error))
    except OSError as error:
        packed = Packed(error=rpc.to_wire(FleetError(Code.FAILED, f"no conversation was copied: {error}")))
    sys.stdout.buffer.write(packed.SerializeToString())
