"""The training loop, evaluation, checkpoints, CUDA graphs and device selection."""
