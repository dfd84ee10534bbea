"""What every machine needs, whether it runs a client, the controller or a relay."""
