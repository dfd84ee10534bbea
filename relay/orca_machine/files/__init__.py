"""Writing, finding and copying files."""
