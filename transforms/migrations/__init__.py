"""All that only reads what past releases stored, so that other code knows one format of each kind.

An *upgrader* turns the bytes of one version into those of a later one, and ``encoding.versions``
lists them. A shard's log needs more, since only the rules that wrote it can replay it: ``rules``
has those.
"""
