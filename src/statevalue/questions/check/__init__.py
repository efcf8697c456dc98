"""`check`: can the values be trusted? `verdicts` runs the checks, each of which has a file."""
