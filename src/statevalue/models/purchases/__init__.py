"""Purchases as a hidden Markov chain of buying rates, in which nobody is seen to leave.

`histories` cuts the log into periods, `rates` is the chain and its fit, `regression` is a second forecast, and
`model` averages the two and adds amounts and the seasons of `cohorts`. With covariates, `effects` fits what they do,
and `adjusted` is the model that takes them into account.
"""
