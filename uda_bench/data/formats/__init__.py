"""One reader module for each published file format."""
