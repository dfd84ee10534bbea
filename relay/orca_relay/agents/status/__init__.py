"""What each job's agent is doing: the sources that tell, and the one row that they are written into."""
