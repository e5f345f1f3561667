"""Labelled intervals, and which frames lie in them."""
