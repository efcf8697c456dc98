"""The questions that are put to a chain in continuous time, fitted to check-ups."""
