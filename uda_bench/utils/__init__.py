"""Atomic files, output paths, fonts, logging, errors, memory, signals and random seeds."""
