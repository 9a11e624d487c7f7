"""A network's shape, and a fitted network in raw units."""
