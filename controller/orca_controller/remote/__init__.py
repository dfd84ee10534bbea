"""`controller use`: a controller on a server, and the proxy to it on the user's machine."""
