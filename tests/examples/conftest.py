import os
import shutil

import pytest

from tests.engines import ROOT, free_port, is_listening
from tests.terminals import block, replaced, terminals


@pytest.fixture
def terminal(tmp_path):
    with terminals(tmp_path / "logs") as start:
        yield start


class Broker:
    """The broker and the topic of the Kafka recipe, on free ports, in a copy of ``examples``."""

    def __init__(self, folder, terminal):
        self.folder, self.terminal = folder, terminal
        port = free_port()
        self.address = f"127.0.0.1:{port}"
        shutil.copytree(ROOT / "examples", folder / "examples")
        properties = folder / "examples" / "kafka_broker.properties"
        text = self.on_this_port(properties.read_text())
        properties.write_text(replaced(text, "127.0.0.1:9093", f"127.0.0.1:{free_port()}"))
        server = terminal(block("recipes/kafka.md", "kafka.Kafka"), folder)
        server.wait_for(lambda: is_listening(port), "the broker")
        self.run(block("recipes/kafka.md", "TopicCommand")).finish()

    def on_this_port(self, text):
        return replaced(text, "127.0.0.1:9092", self.address)

    def run(self, command, **variables):
        return self.terminal(self.on_this_port(command), self.folder, **variables)


@pytest.fixture
def broker(tmp_path, terminal):
    assert "KAFKA_HOME" in os.environ, "Unpack Apache Kafka 4, and set KAFKA_HOME to its folder."
    return Broker(tmp_path / "clone", terminal)
