"""The questions as they are put to a semi-Markov chain, for logs of changes of status."""
