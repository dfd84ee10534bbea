"""The entry point of a gateway that a controller runs: `HOME`. Its detached_gateway.py is the other end."""

import asyncio
import json
import logging
import os
import sys

import uvloop
from google.protobuf import json_format

from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.web import gateway
from orca_fleet.web.calls import error_fields
from orca_proto.errors import FleetError
from orca_proto.v1.watching_pb2 import GatewaySettings


async def _serve(home: str, settings: GatewaySettings) -> None:
    # At once, as any page's next call would start another controller.
    asyncio.get_running_loop().add_reader(sys.stdin, os._exit, 0)
    async with gateway.serving(AsyncFleet(home), settings) as listening:
        print(json.dumps(listening._asdict()), flush=True)
        await asyncio.Future()


def main() -> None:
    log = logging.getLogger("orca_fleet.web")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    try:
        uvloop.run(_serve(sys.argv[1], json_format.Parse(sys.stdin.readline(), GatewaySettings())))
    except FleetError as error:
        print(json.dumps({"error": error_fields(error)}), flush=True)
        sys.exit(1)
