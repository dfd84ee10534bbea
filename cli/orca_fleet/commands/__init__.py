"""The command line. A command only translates between it and the client."""
