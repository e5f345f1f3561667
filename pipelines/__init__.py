"""Runnable pipelines and the ``beam-dataflow`` command."""

import beam_dataflow.transforms  # noqa: F401 (it imports Beam quietly)
