"""Jobs that drive the fleet: what each has been granted, and the one gate that all their calls pass."""
