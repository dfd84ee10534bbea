"""The controller's database."""
