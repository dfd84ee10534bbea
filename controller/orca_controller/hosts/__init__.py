"""Adding hosts, and staying in touch with them."""
