"""Feature maps: from states to rows of numbers. A state's value is its row times the weights."""
