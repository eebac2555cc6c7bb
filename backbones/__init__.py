"""The built-in backbones, which are plugins that use only the public API."""
