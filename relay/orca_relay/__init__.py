"""All that runs on a host: it owns the jobs, their terminals and their worktrees."""
