"""What the controller knows of the hosts' jobs, and the events that their changes make."""
