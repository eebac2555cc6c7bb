"""Grids of runs, and executing them."""
