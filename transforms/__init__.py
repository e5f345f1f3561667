"""PTransforms and their DoFns."""
