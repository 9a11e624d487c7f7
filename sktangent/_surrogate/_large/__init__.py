"""The fit of runs with hundreds of inputs, or with whole fields as outputs."""
