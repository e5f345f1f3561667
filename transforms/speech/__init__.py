"""The model of ``beam-dataflow transcribe``. It imports the extra only as it runs."""
