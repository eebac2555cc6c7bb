"""Optimized implementations of operations in `uda_bench.nn`, equal up to rounding."""
