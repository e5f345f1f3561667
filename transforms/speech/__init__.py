"""The steps of ``beam-dataflow transcribe``. Each imports its part of the extra only as it runs."""
