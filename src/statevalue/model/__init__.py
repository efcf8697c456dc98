"""From counts to a chain with its gaps filled, its values, and how uncertain they are."""
