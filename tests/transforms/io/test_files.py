import os
from pathlib import Path
from unittest.mock import Mock

import pytest
import soundfile
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions

from beam_dataflow.transforms.io.files import AUDIO, find, open_file
from beam_dataflow.transforms.io.folders import Folder
from tests.audio_samples import write_noise

NAMES = ["a.wav", "take [1]/B.WAV", "take [1]/deep/er/é ü.Flac", "take 1/c.mp3", "x[2].ogg"]
OTHERS = ["notes.txt", "take [1]/._B.WAV", "take [1]/cover.jpg"]


FOUND = [
    (["take [1]"], NAMES[1:3]),
    (["take [1]/"], NAMES[1:3]),
    (["x[2].ogg"], ["x[2].ogg"]),
    (["*.wav"], ["a.wav"]),
    (["**"], NAMES),
    (["take [0-9]/*"], ["take 1/c.mp3"]),
    (["notes.txt"], ["notes.txt"]),
    (["a.wav", "*.wav", "a.wav"], ["a.wav"]),
]


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in NAMES + OTHERS:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def find_audio(patterns):
    found = find(patterns, AUDIO)
    return found.paths, found.barren


def check_finding(root, cases=FOUND):
    for patterns, expected in cases:
        found = find_audio([root + pattern for pattern in patterns])
        assert found == (sorted(root + name for name in expected), []), patterns
    barren = [root + "missing.wav", root + "*.mp3x", root + "take"]
    assert find_audio([root + "a.wav", *barren]) == ([root + "a.wav"], barren)


def test_files_folders_and_globs_give_each_audio_file_once(root):
    check_finding("")


def test_so_they_do_in_a_remote_store(store):
    FileSystems.set_options(PipelineOptions(store.flags))
    for name in NAMES + OTHERS:
        store.put(name, b"")
    # On HDFS, Beam matches a glob within one folder.
    cases = [case for case in FOUND if "hdfs" not in store.root or "/*" not in case[0][0]]
    check_finding(f"{store.root}/", cases)
    assert find_audio([store.root])[0] == sorted(f"{store.root}/{name}" for name in NAMES)


@pytest.mark.parametrize("step", ["read", "seek"])
def test_a_remote_store_that_fails_in_mid_file_raises_an_os_error(step, monkeypatch):
    failing = Mock(**{"seek.return_value": 0})
    monkeypatch.setattr(FileSystems, "open", lambda *_, **__: failing)
    with open_file("s3://bucket/a.wav") as file:
        getattr(failing, step).side_effect = Exception("reset")
        with pytest.raises(OSError, match=r"a\.wav: reset"):
            getattr(file, step)(3)


def test_a_glob_works_inside_a_folder_with_brackets(root):
    assert find_audio(["take [1]/*.WAV"])[0] == ["take [1]/B.WAV"]


@pytest.fixture
def locked(root, monkeypatch):
    """No mode keeps root out of a folder, so the listing itself fails."""

    def scandir(path, real=os.scandir):
        if os.path.basename(os.path.normpath(str(path))) == "deep":
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)


@pytest.mark.parametrize(
    "pattern", [".", "take [1]/deep", "**/*.Flac", "*/*/*/*.Flac", "take [1]/deep/*"]
)
def test_a_folder_that_cannot_be_listed_is_an_error(locked, pattern):
    with pytest.raises(
        PermissionError, match=r"cannot list the folder .*deep/?: Permission denied"
    ):
        find_audio(["a.wav", pattern])


def test_inputs_that_do_not_include_such_a_folder_are_found(locked):
    assert find_audio(["take 1", "*/*.WAV"])[0] == ["take 1/c.mp3", "take [1]/B.WAV"]


def test_such_a_folder_in_a_result_is_not_taken_for_an_empty_one(locked):
    assert Folder(".").names("missing") == []
    with pytest.raises(PermissionError):
        Folder(".").names("take [1]")


def test_links_are_followed_once(root):
    Path("take 1/linked").symlink_to("../take [1]")
    Path("take 1/loop").symlink_to(".")
    paths, _ = find_audio(["take 1", "./take 1/c.mp3"])
    assert paths == ["take 1/c.mp3", "take 1/linked/B.WAV", "take 1/linked/deep/er/é ü.Flac"]


def test_a_search_counts_each_file_that_it_skips_once(root):
    Path("README").touch()
    Path("take 1/Notes.TXT").touch()
    assert find([".", "take 1"], AUDIO).skipped_text() == "2 .txt, 1 without extension, 1 .jpg"
    assert find(["take 1", "take 1/Notes.TXT"], AUDIO).skipped_text() == ""


def test_names_that_differ_get_keys_that_differ_and_open_them(tmp_path):
    names = [b"caf\xe9", rb"caf\xe9", rb"caf\x5cxe9", b"caf\\\xe9", "café".encode(), rb"caf\x41"]
    for number, name in enumerate(names, 1):
        write_noise(tmp_path / os.fsdecode(name + b".wav"), number, 100)
    lengths = {}
    for path in find_audio([str(tmp_path)])[0]:
        with open_file(path) as file:
            lengths[path.encode().decode()] = soundfile.info(file).frames
    assert sorted(lengths.values()) == [100, 200, 300, 400, 500, 600]
    assert lengths[f"{tmp_path}/caf\\xe9.wav"] == 100
