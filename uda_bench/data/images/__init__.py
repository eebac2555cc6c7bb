"""Collections of image files: finding them, matching their classes, and decoding them once."""
