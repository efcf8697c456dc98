"""What can be asked of a log or a model, one question to a file."""
