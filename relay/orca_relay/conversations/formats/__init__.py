"""The files in which each agent keeps its conversations, as events."""
