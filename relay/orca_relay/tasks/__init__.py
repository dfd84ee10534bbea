"""Tasks that controllers have handed over, run here to their end with no controller present."""
