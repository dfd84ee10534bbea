"""Generated work, run through the product and through plain git, and compared."""
