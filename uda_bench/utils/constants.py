"""Package-wide constants. Importing them loads no library."""

from pathlib import Path

__version__ = "0.4.0"

DEFAULT_RESULTS = Path("results", "runs")
