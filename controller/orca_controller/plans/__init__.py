"""Plans: their tasks, where each runs, and what the hosts say of them."""
