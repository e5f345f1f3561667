"""When a batch may leave, and which frames are late. Start with ``releasing``."""
