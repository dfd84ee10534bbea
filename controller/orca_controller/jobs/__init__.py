"""What the controller knows of jobs, and what it asks hosts to do with them."""
