"""The repositories that code arrives in, and the worktrees that jobs run in."""
