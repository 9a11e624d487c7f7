"""From validated arrays to a scaled problem, read in batches."""
