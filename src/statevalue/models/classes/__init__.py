"""Latent classes: a finite mixture of Markov chains, which the manual calls hidden types.

Each episode belongs to one unobserved class k, and its likelihood is Σₖ πₖ Πₜ Pₖ(sₜ, sₜ₊₁). By default classes
differ only in their frailty: `shapes` has its families, `survival` its likelihood and `frailty` the average over them.
For a given number of classes, `mixture` and `em` fit every chance. `chains` turns either into a `Chain`, and `choice`
puts a question to the chains.
"""
