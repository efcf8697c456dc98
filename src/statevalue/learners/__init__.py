"""Estimators that learn from steps, one at a time or in batches."""
