"""The Python examples in the README and the docs run, and their links lead somewhere."""

import re
import shutil
import subprocess
import sys

import apache_beam as beam
import numpy as np
import pytest

import beam_dataflow as df
from beam_dataflow.testing import equal_to_batches
from beam_dataflow.transforms.speech.recognition import SpeechModel
from tests.engines import FN_API, ROOT
from tests.terminals import Terminal, block

DOCS = ROOT / "docs"
PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "CHANGELOG.md",
    *sorted(DOCS.rglob("*.md")),
]
BLOCK = re.compile(r"(?:<!-- ([\w ]+) -->\n)?```python\n(.*?)```", re.DOTALL)


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture
def run(tmp_path, monkeypatch, no_network):
    """Runs a page's plain examples and those with a mark. Returns the names that they made."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)

    def run_page(page, *marks):
        names = {"__name__": "example"}
        for mark, code in BLOCK.findall(page.read_text()):
            compiled = compile(code, page.name, "exec")
            if mark in ("", *marks):
                exec(compiled, names)
        return names

    return run_page


@each_of([page for page in PAGES if BLOCK.search(page.read_text())])
def test_the_examples_run_on_direct_runner_or_the_engine_that_they_name(page, run):
    run(page)


def test_the_commands_of_the_guide_give_what_it_says_on_fn_api_runner(run, tmp_path):
    def output_of(words):
        return Terminal(block("guides/files.md", words), tmp_path, tmp_path / "log").finish()

    output_of("out/clips")
    assert (tmp_path / "out/cuts.png").exists()
    run(DOCS / "guides/files.md", "after the commands")
    assert output_of("out/windows").split() == block("guides/files.md", "800 rows", "text").split()
    output_of("out/video")
    assert {clip.data.shape for _, clip in df.load_batches("out/video")} == {(16, 112, 112, 3)}


def test_the_guide_to_testing_is_a_file_that_pytest_passes_on_the_engines_that_it_names(tmp_path):
    blocks = BLOCK.findall((DOCS / "guides/testing.md").read_text())
    (tmp_path / "test_mine.py").write_text("\n\n".join(code for _, code in blocks))
    report = subprocess.check_output([sys.executable, "-m", "pytest"], cwd=tmp_path, text=True)
    assert "4 passed" in report


def test_the_api_pages_have_every_public_name():
    pages = "".join(page.read_text() for page in (DOCS / "api").glob("*.md"))
    shown = re.findall(r"^::: beam_dataflow\.(\S+)", pages, re.MULTILINE)
    assert {*df.__all__, *(f"testing.{name}" for name in df.testing.__all__)} <= set(shown)


@pytest.mark.speech
def test_datasets_reads_windows_with_their_shape(run, monkeypatch):
    monkeypatch.setenv("HF_UPDATE_DOWNLOAD_COUNTS", "0")
    assert len(run(DOCS / "recipes/short.md", "needs torch")["dataset"]) == 10


@pytest.mark.speech
def test_a_model_predicts_alike_in_training_in_a_pipeline_and_in_a_service(run, monkeypatch):
    monkeypatch.setenv("HF_UPDATE_DOWNLOAD_COUNTS", "0")
    names = run(DOCS / "guides/sensors.md", "needs torch")
    assert {str(each["activity"][0]) for each in names["trained"].values()} == {
        "standing",
        "walking",
    }
    assert len(names["served"]) > len(names["trained"]) > 40


def test_the_service_gives_the_windows_of_a_pipeline_on_fn_api_runner(run, sink):
    names = run(DOCS / "recipes/service.md")
    frames = [(device, df.Frame(value, time)) for device, time, value in names["readings"]]
    with FN_API.pipeline() as p:
        p | beam.Create(frames) | df.TimeBatch(**names["CUT"]) | sink.write()
    expected = [[key, w.start_time, w.data[w.mask].mean()] for key, w in sink.elements()]
    assert sorted(names["replies"]) == sorted(expected)


@pytest.fixture(scope="module")
def downloaded_whisper():
    SpeechModel("openai/whisper-tiny", None, may_be_silent=False).load_model()


@pytest.mark.speech
@each_of([DOCS / "reference/speech.md", DOCS / "guides/live-speech.md"])
def test_a_users_own_pipeline_transcribes(page, downloaded_whisper, run, capsys, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    run(page, "needs torch")
    assert "leisure to consider" in capsys.readouterr().out


@pytest.mark.speech
def test_collating_gives_each_segment_what_it_would_get_alone(run, sink):
    names = run(DOCS / "reference/models.md", "needs torch")
    model, expected = names["Classifier"](), df.time_batch(names["frames"], -1)
    assert [len(segment.data) for segment in expected] == [3, 7, 2, 8]
    with FN_API.pipeline() as p:
        results = p | beam.Create(names["frames"][::-1]) | df.TimeBatch(-1)
        results | df.RunModel(model, batch_size=4, collate=True) | sink.write()
    model.setup()
    for segment in expected:
        [segment.data] = model(segment.data[None], np.ones((1, len(segment.data)), bool))
    equal_to_batches(expected, atol=1e-5)(sink.elements())


@pytest.mark.speech
def test_live_captions_are_printed(run, capsys):
    run(DOCS / "recipes/live-models.md", "needs pocketsphinx", "needs torch")
    assert "john" in capsys.readouterr().out


@each_of(PAGES)
def test_every_link_has_a_target(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
