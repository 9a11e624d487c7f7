"""The compiled kernels, and the programs that run them. Their source is in src/."""
