"""Draws the cuts. Only ``lanes`` and ``labels`` import matplotlib."""
