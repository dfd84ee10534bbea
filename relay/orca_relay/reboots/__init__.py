"""Going on after the host has rebooted."""
