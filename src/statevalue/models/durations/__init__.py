"""A semi-Markov chain: what happens next depends on the time spent in a state, and on the episode's age on entering it.

`model.py` fits it from the parts beside it, `chain.py` solves it, and `fit.py` puts questions to it with their errors.
"""
