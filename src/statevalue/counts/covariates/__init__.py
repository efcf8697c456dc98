"""Judges a log's covariates before anything is fitted to them."""
