"""The DoFns that the transforms share: pack, cut, emit, window and report."""
