"""Turns tables and their files into blocks and frames. Start with ``conversion``."""
