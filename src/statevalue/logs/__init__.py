"""The one place that knows what a log means: it turns tables into steps."""
