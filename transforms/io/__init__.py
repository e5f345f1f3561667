"""Finds, reads and plays files, on any of Beam's file systems."""
