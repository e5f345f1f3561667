"""Which frames make a batch, and how they are joined. Start with ``cutter``."""
