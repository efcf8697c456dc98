"""`report`: everything about one log, on one page that works offline."""
