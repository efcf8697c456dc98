"""Covariates: what they do to a model's moves and rewards, and the profiles at which its chain is then built.

Every model uses `design`, `fitting`, `profiles` and `ratios`. The other files are the regressions of particular models.
"""
