"""Reads tables from files and frames in batches, and writes them. Knows nothing of what the columns mean."""
