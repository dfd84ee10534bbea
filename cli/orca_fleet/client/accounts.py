"""The client's calls about accounts: an agent's several logins on one host."""

import os

from orca_fleet.client import convert, job_spec
from orca_fleet.client.agent_spec import AgentsFile
from orca_fleet.client.connection import Connection
from orca_fleet.client.conversations import uncovered_hosts
from orca_fleet.client.models.conversations import Accounts
from orca_fleet.client.models.jobs import Job
from orca_fleet.client.public import public
from orca_fleet.client.service import Service
from orca_fleet.client.starting import StartCalls
from orca_proto import request_ids
from orca_proto.errors import Code, FleetError
from orca_proto.names import check_name
from orca_proto.v1 import conversations_pb2 as api
from orca_proto.v1.conversations_pb2_grpc import ConversationsStub
from orca_proto.v1.run_pb2 import RunRequest


class AccountCalls:
    def __init__(self, connection: Connection, starting: StartCalls, agents_file: AgentsFile) -> None:
        self._connection = connection
        self._service = Service(connection, ConversationsStub)
        self._starting = starting
        self._agents_file = agents_file

    @public
    async def accounts(self, *, agent: str | None = None, host: str | None = None) -> Accounts:
        answer = await self._accounts(agent, host)
        found = list(map(convert.account, answer.accounts))
        return Accounts(accounts=found, uncovered=uncovered_hosts(answer, self._connection))

    @public
    async def add_account(
        self,
        name: str,
        *,
        agent: str,
        host: str,
        size: tuple[int, int] | None = None,
        request_id: str | None = None,
    ) -> Job:
        """Makes the account, and returns the job whose terminal has its sign-in."""
        request_id = request_id or request_ids.generate()
        await self._change_account(api.ACCOUNT_CHANGE_ADD, name, agent, host, request_id)
        answer = await self._accounts(agent, host)
        if entry := next((each for each in answer.accounts if each.name == name), None):
            env = {entry.variable: entry.folder} if entry.folder else {}
            wanted = job_spec.command(entry.sign_in, env, tty=True, size=size)
            wanted.shell, wanted.folder = True, os.fsencode(entry.folder or "~")
            return await self._starting.start_request(
                RunRequest(request_id=request_ids.derive(request_id), host=host, intent=wanted)
            )
        if not answer.uncovered:
            raise FleetError(Code.NOT_FOUND, f"this request made {name}, which has since been removed")
        raise FleetError(
            Code.UNREACHABLE, f"{host} made the account, and then did not answer", "Add it again."
        )

    @public
    async def use_account(self, name: str, *, agent: str, host: str, request_id: str | None = None) -> None:
        """New jobs get this account. Existing jobs keep theirs."""
        await self._change_account(api.ACCOUNT_CHANGE_USE, name, agent, host, request_id)

    @public
    async def remove_account(
        self, name: str, *, agent: str, host: str, force: bool = False, request_id: str | None = None
    ) -> None:
        """Deletes the account's credentials from the host, and with `force` its conversations too."""
        await self._change_account(api.ACCOUNT_CHANGE_REMOVE, name, agent, host, request_id, force=force)

    async def _accounts(self, agent: str | None, host: str | None) -> api.AccountListing:
        request = api.AccountRequest(agent=agent or "", host=host or "", rows=self._agents_file.rows())
        return await self._service.call(lambda stub: stub.ListAccounts(request))

    async def _change_account(
        self,
        change: api.AccountChange.ValueType,
        name: str,
        agent: str,
        host: str,
        request_id: str | None,
        *,
        force: bool = False,
    ) -> None:
        request = api.AccountRequest(
            request_id=request_id or request_ids.generate(),
            name=check_name(name, "account"),
            agent=agent,
            host=host,
            rows=self._agents_file.rows(),
            change=change,
            force=force,
        )
        await self._service.call(lambda stub: stub.ChangeAccount(request))
