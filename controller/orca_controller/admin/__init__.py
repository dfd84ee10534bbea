"""What the user does to hosts themselves: adding, upgrading, checking, copying files and forwarding ports."""
