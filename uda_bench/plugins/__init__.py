"""The registry, and the contracts that plugins implement."""
