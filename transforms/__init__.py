"""The PTransforms and their DoFns."""

import logging

# Without its gcp extra, Beam logs a warning as it is imported, and that installs a root handler.
# The command would begin every run, and every one-line error, with it.
_silence = logging.NullHandler()
logging.root.addHandler(_silence)
try:
    import apache_beam  # noqa: F401
finally:
    logging.root.removeHandler(_silence)
