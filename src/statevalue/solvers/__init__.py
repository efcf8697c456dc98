"""Solves (I − γP)v = r and bounds the error. Knows nothing of logs or labels."""
