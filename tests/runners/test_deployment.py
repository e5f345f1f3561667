"""Each way to ship the package installs elsewhere, and runs a pipeline that was pickled here."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.stager import Stager
from apache_beam.transforms.environments import EmbeddedPythonEnvironment

import beam_dataflow as df
from tests.engines import FN_API, ROOT
from tests.test_imports import MODULES

pytestmark = pytest.mark.runners
SPEECH = ROOT / "examples" / "speech.wav"
OFFLINE = "--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"
RUN_PICKLED = """
import sys
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

pipeline = beam_runner_api_pb2.Pipeline.FromString(sys.stdin.buffer.read())
FnApiRunner().run_via_runner_api(pipeline, PipelineOptions([]))
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, **options)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def staged_for_setup_file(source, folder):
    options = PipelineOptions([f"--setup_file={source / 'setup.py'}", "--sdk_location=container"])
    Stager.create_job_resources(options, str(folder), log_submission_env_dependencies=False)
    return next(folder.glob("*.tar.gz"))


def wheel(source, folder):
    run(sys.executable, "-m", "build", "--no-isolation", "--wheel", "--outdir", folder, source)
    return next(folder.glob("*.whl"))


def git_url(source, folder):
    identity = "-c", "user.name=test", "-c", "user.email=test@localhost"
    for command in ["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]:
        run("git", *command, cwd=source)
    return f"git+{source.as_uri()}"


def clone_without_links(source, folder):
    """As git makes it on Windows."""
    run("git", "clone", "-c", "core.symlinks=false", git_url(source, folder)[len("git+") :], folder)
    assert (folder / "beam_dataflow" / "transforms").is_file()
    return folder


@pytest.fixture
def source(tmp_path):
    """A copy, since building writes beside the source."""
    copy = tmp_path / "source"
    for name in ("beam_dataflow", "transforms", "pipelines"):
        shutil.copytree(ROOT / name, copy / name, True, shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture
def environment(tmp_path):
    """A new one. It borrows the dependencies, but not the hook that finds this checkout."""
    folder = tmp_path / "environment"
    venv.create(folder)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin", packages


@pytest.mark.parametrize("package", [staged_for_setup_file, wheel, git_url, clone_without_links])
def test_the_package_works_outside_the_checkout(
    package, source, environment, tmp_path, monkeypatch
):
    scripts, packages = environment
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    python = scripts / "python"
    assert subprocess.run([python, "-c", "import beam_dataflow"], capture_output=True).returncode
    (tmp_path / "dist").mkdir()
    run(python, "-m", "pip", "install", *OFFLINE, package(source, tmp_path / "dist"))
    shutil.rmtree(source)
    assert [path.name for path in packages.glob("*/py.typed")] == ["py.typed"]
    assert [path.parent.name for path in packages.glob("*/__init__.py")] == ["beam_dataflow"]

    installed = {path.relative_to(packages) for path in packages.glob("beam_dataflow/**/*.py")}
    assert installed == {Path(*name.split(".")).with_suffix(".py") for name in MODULES}

    p = FN_API.pipeline()
    batches = p | df.ReadAudio(SPEECH) | df.TimeBatch(500, 0, straddle="split") | beam.Values()
    batches | beam.Map(print)
    proto = p.to_runner_api(default_environment=EmbeddedPythonEnvironment.default())
    printed = run(python, "-c", RUN_PICKLED, input=proto.SerializeToString())
    assert "Batch(<float32 (8000,)>, 500, 1000" in printed
    summary = run(scripts / "beam-dataflow", "batch", SPEECH, "--time-window=500", "--output=out")
    assert f"{len(printed.splitlines())} batches" in summary


def test_a_clone_without_links_imports_in_place_and_after_an_editable_install(
    source, environment, tmp_path, monkeypatch
):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    python, clone = environment[0] / "python", clone_without_links(source, tmp_path / "clone")
    code = "from beam_dataflow.pipelines import command; print(command.__file__)"
    wanted = f"{clone / 'pipelines' / 'command.py'}\n"
    assert run(python, "-c", code, cwd=clone) == wanted
    run(python, "-m", "pip", "install", *OFFLINE, "-e", clone)
    assert run(python, "-c", code, cwd=tmp_path) == wanted
