"""The bytes that the steps send each other through a shuffle, and the version of every format."""
