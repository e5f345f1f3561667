"""Which batches of a node's inputs meet in one call. Start with ``matching``."""
