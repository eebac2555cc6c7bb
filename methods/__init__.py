"""The built-in methods, which are plugins that use only the public API."""
