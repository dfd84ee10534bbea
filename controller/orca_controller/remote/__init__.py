"""`controller use`: a controller on a server, and the passage to it from the user's machine."""
