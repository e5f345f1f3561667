"""Runnable pipelines and the ``beam-dataflow`` command."""
