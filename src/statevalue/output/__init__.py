"""What the user gets back: tables, intervals, summaries and pictures."""
