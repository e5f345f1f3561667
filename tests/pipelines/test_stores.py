"""Both commands on S3, GCS and HDFS, from end to end. The engine is FnApiRunner."""

import json

import pytest

import beam_dataflow as df
from beam_dataflow.pipelines.cli import transcribe_command
from beam_dataflow.pipelines.command import main
from tests.audio_samples import SPEECH, contents, encoded, speech
from tests.engines import FN_API
from tests.media_samples import overwritten
from tests.pipelines.test_transcribe import Listener

pytestmark = pytest.mark.usefixtures("in_tmp_path")
only_gcs = pytest.mark.parametrize("store", ["gs"], indirect=True)


@pytest.mark.parametrize("command", ["batch", "transcribe"])
def test_a_store_works_as_input_and_output(command, store, monkeypatch):
    monkeypatch.setattr(transcribe_command, "_EXTRA", ())
    monkeypatch.setattr(transcribe_command, "_checked_model", lambda *_, **__: Listener())
    others = {"in/deep/a.wav": SPEECH.read_bytes(), "out 1/manifest.jsonl": b"mine"}
    for name, data in others.items():
        store.put(name, data)
    words = [command, f"{store.root}/in", f"--output={store.root}/out [1]/", *store.flags]
    assert main([*words, "--time-window=3000"]) == 0
    assert main([*words, "--time-window=4000"]) == 2
    assert main([*words, "--time-window=4000", "--overwrite"]) == 0
    assert main([*words, "--time-window=4000", "--output=out"]) == 0
    assert len(contents("out")) > 2
    assert store.contents() == others | {
        f"out [1]/{n}": data for n, data in contents("out").items()
    }


def test_the_batches_of_a_file_that_is_rejected_late_are_removed_from_a_store(store):
    store.put("in/bad.flac", overwritten(encoded(speech(), format="FLAC"), 0.8, 0.9))
    store.put("in/good.wav", SPEECH.read_bytes())
    words = ["batch", f"{store.root}/in", "--time-window=4000", f"--output={store.root}/out"]
    assert main([*words, *store.flags]) == 1
    written = [name for name in store.contents() if name.startswith("out/batches/")]
    assert [name.split("/")[2][:5] for name in written] == ["good-"] * 2
    assert "out/manifest.jsonl" in store.contents()


def test_a_whole_bucket_is_an_input_and_an_output(store):
    store.put("a.wav", SPEECH.read_bytes())
    assert (
        main(["batch", store.root, "--time-window=-1", "--output", store.root, *store.flags]) == 0
    )
    assert json.loads(store.contents()["manifest.jsonl"])["stream"] == f"{store.root}/a.wav"


@only_gcs
def test_brackets_in_the_output_do_not_keep_overwrite_from_deleting_files(store):
    words = ["batch", str(SPEECH), "--time-window=-1", f"--output={store.root}/[1]", *store.flags]
    assert main([*words, "missing.wav"]) == 1
    assert "[1]/rejected.jsonl" in store.contents()
    assert main([*words, "--overwrite"]) == 0
    assert "[1]/rejected.jsonl" not in store.contents()


@only_gcs
def test_an_object_that_cannot_be_read_is_a_dead_letter(store, sink, capsys):
    store.put("in/a.wav", SPEECH.read_bytes())
    store.put("in/locked.wav", store.FORBIDDEN)
    with FN_API.pipeline(*store.flags) as p:
        (p | df.ReadAudio(f"{store.root}/in").with_exception_handling()).bad | sink.write()
    [(path, (kind, message, _))] = sink.elements()
    assert (path, kind) == (f"{store.root}/in/locked.wav", df.AudioError)
    assert "storage.objects.get" in message
    assert main(["batch", store.root, "--time-window=-1", "--output=out", *store.flags]) == 1
    assert "1 batch, 1 rejection" in capsys.readouterr().out
