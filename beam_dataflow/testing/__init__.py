"""Helpers for testing your own pipelines."""

from beam_dataflow.transforms.testing import ShuffledTestStream, equal_to_batches

__all__ = ["ShuffledTestStream", "equal_to_batches"]
