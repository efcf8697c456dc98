"""The files that the package writes for itself, and their older versions."""
