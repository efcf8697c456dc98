"""The calls that take a log. Each checks its keywords, reads the log once, and asks a question."""
