"""The papers' tables and figures, run again through the public classes."""
