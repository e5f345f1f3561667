"""Lets today's SDK use an older Kafka connector, which refuses fields that it does not know.

``python older_connector.py SCRIPT [ARG...]`` runs a script that way.
"""

import logging
import runpy
import sys
import typing

from apache_beam.io import kafka

NEWER = ("dynamic_read", "consumer_factory")
FIELDS = {
    name: kind
    for name, kind in kafka.ReadFromKafkaSchema.__annotations__.items()
    if not name.startswith(NEWER)
}
Schema = typing.NamedTuple("Schema", FIELDS.items())


def older_schema(**given):
    """Takes the place of ``ReadFromKafkaSchema``."""
    assert all(value is None for name, value in given.items() if name not in FIELDS)
    return Schema(**{name: given[name] for name in FIELDS})


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, force=True)
    kafka.ReadFromKafkaSchema = older_schema
    runpy.run_path(sys.argv.pop(1), run_name="__main__")
