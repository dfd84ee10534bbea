"""libghostty-vt, for the screens of the relay and of the client. A host with musl imports none of this."""
