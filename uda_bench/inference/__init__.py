"""Load a finished run's model, predict with it, and export it."""
