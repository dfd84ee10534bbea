"""What each job's agent is doing: the sources that report it, and the rules that make one status of them."""
