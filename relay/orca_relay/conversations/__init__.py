"""Conversations: reading them, searching them, and handing them from one process or host to the next."""
