"""The command line. Each command is one public call and a way to show its result."""
