"""The pipelines that the ``beam-dataflow`` command runs. Its flags and terminal are in ``cli``."""

import beam_dataflow.transforms  # noqa: F401 (it imports Beam quietly)
