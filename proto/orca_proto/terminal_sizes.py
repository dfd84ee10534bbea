"""What the relay and a pane agree on about the size of a terminal."""

# With fewer rows agents leave out parts of their dialogs. With fewer columns they wrap or cut the lines by
# which we tell that they are busy or ready.
LEAST_AGENT_SIZE = (80, 24)
