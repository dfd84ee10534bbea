"""Starting, following, stopping and removing jobs."""
