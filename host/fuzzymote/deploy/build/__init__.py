"""Builds the files that a board runs."""
