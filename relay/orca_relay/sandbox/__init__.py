"""What a sandboxed command can see and reach. orca_relay/holder/sandbox runs it.

- A sandbox belongs to its worktree. Whatever we run there, git included, runs inside it.
- Its policy is in a folder that it cannot see. What is visible follows from that and from the user's login,
  never from a variable or a file that a job can choose.
- No mount has its source below a folder that the job can write, as the job could put a link there.
- Its files are read and written with orca_machine/files/no_links.py.
"""
