"""The record schema, run identity, provenance, storage and migrations."""
