"""Checks, tables, memory, threads and warnings: what every part may use."""
