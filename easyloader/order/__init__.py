"""Which rows, in which order: pure arithmetic that reads no data."""
