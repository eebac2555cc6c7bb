"""The reference results, and what turns them into the manual's tables."""
