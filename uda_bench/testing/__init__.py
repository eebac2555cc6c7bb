"""Checks of a plugin against the method contract, and golden losses."""
