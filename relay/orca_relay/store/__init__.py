"""The relay's database."""
