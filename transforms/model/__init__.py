"""The steps of ``RunModel``."""
