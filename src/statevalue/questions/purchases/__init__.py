"""The questions that are put to the hidden chain of buying rates."""
