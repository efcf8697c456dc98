"""Hidden types: a mixture of chains, in which each episode is of one type."""
