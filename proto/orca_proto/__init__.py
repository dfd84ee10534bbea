"""The wire protocol, and the rules that both of its ends apply."""

VERSION = "0.2.0"

# Raised only for a change that an older peer cannot ignore.
PROTOCOL = 1

# A relay or a controller that does not name this capability would run a sandboxed job unconfined.
SANDBOX = "sandbox"
