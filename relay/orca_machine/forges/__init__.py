"""The services that host pull requests, behind one interface. Only the client and the controller use them."""
