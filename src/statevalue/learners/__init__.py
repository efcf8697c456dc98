"""Estimators that learn from steps, one at a time or in batches: one driver, and a rule for each method."""
