"""Sources of rows behind one small contract, and ways to compose them. None needs torch."""
