"""Models with state: the order of their batches, their sequences, and their recovery."""
