"""What a live step keeps in Beam's state and timers. Start with ``backends``."""
