"""Real sshd processes, links that fail on demand, and real terminals, all on loopback and without root."""
