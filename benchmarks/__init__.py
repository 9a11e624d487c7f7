"""The benchmark. See `python -m benchmarks --help`, and docs/benchmarks.md."""
