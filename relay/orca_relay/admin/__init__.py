"""Looking after the relay and its machine."""
