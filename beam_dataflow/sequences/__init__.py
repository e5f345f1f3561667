"""The rules for a model with state: the order of batches, sequences, and their recovery."""
