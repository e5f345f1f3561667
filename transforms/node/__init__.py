"""The steps of a ``FlowNode``."""
