"""The client's calls about the work that jobs have done."""

from orca_fleet.client.starting import StartCalls


class ResultCalls(StartCalls):
    pass
