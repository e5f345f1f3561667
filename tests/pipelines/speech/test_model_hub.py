"""The real command beside a stand-in for the model hub, which has no models."""

import http.server
import os
import subprocess
import threading
from pathlib import Path

import pytest

from beam_dataflow.transforms.speech.recognition import SpeechModel
from tests.audio_samples import COMMAND, SPEECH
from tests.recordings import MODEL

pytestmark = pytest.mark.speech


class EmptyHub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        # The first answer makes the client try again, and say so.
        is_first = self.path.endswith("/config.json") and self.path not in self.server.requests
        self.server.requests.append(self.path)
        self.send_error(503 if is_first else 404)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), EmptyHub) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def transcribe(hub, model, output, **variables):
    variables |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_OFFLINE": "0"}
    variables |= {"no_proxy": "127.0.0.1", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    command = [*COMMAND, "transcribe", SPEECH, "--runner=FnApiRunner"]
    command += ["--model", model, "--output", output]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_a_model_that_was_downloaded_needs_no_network_and_says_nothing(hub, tmp_path):
    SpeechModel(MODEL, None, may_be_silent=False).load_model()
    result = transcribe(hub, MODEL, tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert [path for path in hub.requests if MODEL in path] == []
    assert "John Dashwood" in Path(tmp_path, "transcript.jsonl").read_text()


def test_a_model_that_the_hub_lacks_is_one_line_and_nothing_is_written(hub, tmp_path):
    result = transcribe(hub, "nobody/nothing", tmp_path / "out", HF_HOME=str(tmp_path / "cache"))
    assert result.returncode == 2
    assert hub.requests.count("/nobody/nothing/resolve/main/config.json") > 1
    (line,) = result.stderr.splitlines()
    assert "cannot load the model nobody/nothing: " in line
    assert not (tmp_path / "out").exists()
