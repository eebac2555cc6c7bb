"""Validators, and the selection of checkpoints and runs by their scores."""
