"""Git: running it, reading checkouts, merging, and sending commits between machines."""
