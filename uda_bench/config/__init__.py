"""Settings, protocols and sweep files, and their resolution to run configurations."""
