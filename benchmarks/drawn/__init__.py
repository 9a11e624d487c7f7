"""Problems that are drawn at random, so that no default can be tuned to them."""
