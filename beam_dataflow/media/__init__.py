"""Decodes files into frames."""
