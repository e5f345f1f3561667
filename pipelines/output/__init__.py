"""The folder that a command writes."""
