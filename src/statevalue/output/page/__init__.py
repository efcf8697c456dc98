"""The report's page: its words, charts and templates."""
