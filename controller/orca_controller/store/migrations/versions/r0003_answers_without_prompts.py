"""Answers outlast their jobs, so they lose their prompts."""

import contextlib

from alembic import op
from google.protobuf.message import DecodeError
from sqlalchemy import LargeBinary, Text, column, table

from orca_proto import records
from orca_proto.v1.controller_pb2 import Listing

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    connection = op.get_bind()
    requests = table("requests", column("id", Text), column("answer", LargeBinary))
    for request_id, stored in connection.execute(
        requests.select().where(requests.c.answer.is_not(None))
    ).all():
        with contextlib.suppress(DecodeError):
            answer = Listing.FromString(stored)
            for job in answer.jobs:
                records.drop_agent_text(job.record)
            if (kept := answer.SerializeToString()) != stored:
                connection.execute(requests.update().where(requests.c.id == request_id).values(answer=kept))
