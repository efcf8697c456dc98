"""Maximum likelihood: from counts to a model, its values and their errors."""
