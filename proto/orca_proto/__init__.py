"""The wire protocol, and the rules that both of its ends apply."""

VERSION = "0.2.0"

# Raised only for a change that an older peer cannot ignore.
PROTOCOL = 1
