"""Questions about a log beyond its values: does the model fit, which method is best, who added value."""
