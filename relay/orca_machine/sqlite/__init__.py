"""Repairing our SQLite files, and erasing what is deleted from them."""
