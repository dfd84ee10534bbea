"""Commands that orca_proto/verbs.py marks run as forks of a process that has imported the program.

Importing typer and gRPC takes longer than a new SSH connection. So `front`, which imports next to nothing,
hands its command line, environment, folder and descriptors to the standby, and then only passes signals on
and waits. Whenever a fork could differ from a new process, the command runs in the front instead.
"""
