"""Outlier screening: what normal noise does not explain."""
