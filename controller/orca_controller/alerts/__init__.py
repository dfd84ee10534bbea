"""The user's rules for alerts. Relays apply them."""
