"""The client of the controller. Every command, and `Fleet`, goes through it."""
