"""A job's output, the screen that it draws, and the people who watch it."""
