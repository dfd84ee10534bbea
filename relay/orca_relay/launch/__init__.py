"""Starting a job, and the agent in it."""
