"""The arithmetic of which rows come in which order. Nothing here reads any data."""
