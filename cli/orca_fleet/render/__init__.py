"""The client's models as text for people. Terminal escapes in what a host has sent are removed here."""
