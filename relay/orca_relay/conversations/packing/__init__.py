"""The first step of `handoff`: finding a folder's newest conversation, and writing a copy of it.

The client runs this as a program, in the user's own environment. It needs no relay, and only reads the
agents' files. The copy has an id of its own, so the original and each copy can go on independently.
"""
