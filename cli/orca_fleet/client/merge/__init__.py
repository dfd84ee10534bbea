"""What is done in the user's own repository when work comes home."""
