"""Fixed cases: formulas, simulators, and data that other packages ship."""
