import os
from pathlib import Path

import pytest

from beam_dataflow.transforms.io.files import find_audio, open_audio
from tests.audio_samples import SPEECH, MemoryFileSystem

NAMES = ["a.wav", "take [1]/B.WAV", "take [1]/deep/er/é ü.Flac", "take 1/c.mp3", "x[2].ogg"]
OTHERS = ["notes.txt", "take [1]/._B.WAV", "take [1]/cover.jpg"]


@pytest.fixture(params=["", "memory://bucket/"], ids=["local", "object store"])
def root(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(MemoryFileSystem, "files", {})
    for name in NAMES + OTHERS:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
        MemoryFileSystem.files[f"memory://bucket/{name}"] = b""
    return request.param


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["take [1]"], NAMES[1:3]),
        (["take [1]/"], NAMES[1:3]),
        (["x[2].ogg"], ["x[2].ogg"]),
        (["*.wav"], ["a.wav"]),
        (["**"], NAMES),
        (["take [0-9]/*"], ["take 1/c.mp3"]),
        (["notes.txt"], ["notes.txt"]),
        (["a.wav", "*.wav", "a.wav"], ["a.wav"]),
    ],
)
def test_files_folders_and_globs_give_each_audio_file_once(root, patterns, expected):
    found = find_audio([root + pattern for pattern in patterns])
    assert found == (sorted(root + name for name in expected), [])


def test_inputs_without_audio_are_told(root):
    barren = [root + "missing.wav", root + "*.txt", root + "take"]
    assert find_audio([root + "a.wav", *barren]) == ([root + "a.wav"], barren)


@pytest.mark.parametrize("root", [""], indirect=True)
def test_a_glob_works_inside_a_folder_with_brackets(root):
    assert find_audio(["take [1]/*.WAV"])[0] == ["take [1]/B.WAV"]


@pytest.mark.parametrize("root", [""], indirect=True)
def test_links_are_followed_once(root):
    Path("take 1/linked").symlink_to("../take [1]")
    Path("take 1/loop").symlink_to(".")
    paths, _ = find_audio(["take 1", "./take 1/c.mp3"])
    assert paths == ["take 1/c.mp3", "take 1/linked/B.WAV", "take 1/linked/deep/er/é ü.Flac"]


def test_audio_that_cannot_be_decoded_is_not_skipped_in_silence(tmp_path, caplog):
    (tmp_path / "memo.M4A").touch()
    assert find_audio([str(tmp_path)])[0] == []
    assert "memo.M4A" in caplog.text


def test_a_name_that_is_not_utf8_gets_a_key_that_opens_it(tmp_path):
    (tmp_path / os.fsdecode(b"caf\xe9.wav")).write_bytes(SPEECH.read_bytes())
    (path,), _ = find_audio([str(tmp_path)])
    assert path == f"{tmp_path}/caf\\xe9.wav"
    with open_audio(path) as reader:
        assert reader.length == 113_600
