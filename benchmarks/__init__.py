"""Benchmarks of the optimized code against plain PyTorch. Run them with `make benchmark`."""
