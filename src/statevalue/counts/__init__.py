"""Adds a log's steps up by transition, on one machine or many, and stores the sums."""
