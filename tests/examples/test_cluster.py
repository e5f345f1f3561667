"""The manual's commands for Flink, on a standalone Flink cluster on loopback."""

import contextlib
import json
import re
import shutil
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.audio_samples import write_noise
from tests.engines import ROOT, FlinkApi, beam_boot, beam_jar, free_port, wait_for
from tests.terminals import block, replaced

pytestmark = pytest.mark.flink
GUIDE, PAGE = "guides/production.md", "reference/runners.md"
#: It notes each batch's start, and where the worker found the package.
MY_PIPELINE = """
import json, os
import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
import beam_dataflow as df

def note(element, path, submitter):
    assert not os.listdir(submitter)
    with open(path, "a") as file:
        print(json.dumps([element[1].start_time, df.__file__]), file=file)

with beam.Pipeline(options=PipelineOptions()) as pipeline:
    frames = pipeline | df.PlayAudio(os.environ["SOUND"], frame_duration=100)
    batches = frames | df.TimeBatch(1000, 0, num_shards=2)
    batches | "Note" >> beam.Map(note, os.environ["NOTES"], os.getcwd())
"""
#: What Flink's own scripts and configuration come down to.
JAVA = 'java -Xmx1g --add-opens=java.base/java.util=ALL-UNNAMED -cp "$JAR"'
FLINK = f'flink() {{ {JAVA} org.apache.flink.client.cli.CliFrontend "$@"; }}\n'


class Cluster(FlinkApi):
    """Its workers have the package's dependencies, but neither it nor the submitter's folder."""

    def __init__(self, folder, terminal):
        super().__init__(free_port())
        self.folder, self.terminal = folder, terminal
        self.submitter, self.workers = folder / "submitter", folder / "workers"
        self.notes, self.jar = folder / "notes.jsonl", beam_jar("FLINK_JOB_SERVER_JAR")
        write_noise(folder / "sound.wav", 900, 100)
        self._clone()
        self._install_dependencies()
        self._configure()
        self._start("org.apache.flink.runtime.entrypoint.StandaloneSessionClusterEntrypoint")
        manager = self._start("org.apache.flink.runtime.taskexecutor.TaskManagerRunner")
        manager.wait_for(self._slots, "the TaskManager")

    def _clone(self):
        for name in ("beam_dataflow", "transforms", "pipelines"):
            unwanted = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / name, self.submitter / name, True, unwanted)
        for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(ROOT / name, self.submitter)
        (self.submitter / "my_pipeline.py").write_text(MY_PIPELINE)
        (self.submitter / "tmp").mkdir()

    def _install_dependencies(self):
        venv.create(self.workers)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": self.workers}))
        for path in Path(sysconfig.get_path("purelib")).iterdir():
            if "beam_dataflow" not in path.name and path.name != "__pycache__":
                (packages / path.name).symlink_to(path)
        absent = '! PYTHONPATH= bin/python -c "import beam_dataflow"'
        assert "No module named 'beam_dataflow'" in self.terminal(absent, self.workers).finish()

    def _configure(self):
        hosts = ["rest.address", "rest.bind-address", "jobmanager.rpc.address"]
        hosts += ["jobmanager.bind-host", "taskmanager.host", "taskmanager.bind-host"]
        # Flink's own scripts would work out the sizes.
        sizes = {
            "network.min": 64,
            "network.max": 64,
            "managed.size": 64,
            "jvm-metaspace.size": 256,
        }
        sizes |= {"task.heap.size": 512, "task.off-heap.size": 0}
        sizes |= {"framework.heap.size": 128, "framework.off-heap.size": 128}
        sizes |= {"jvm-overhead.min": 192, "jvm-overhead.max": 192}
        settings = {
            **dict.fromkeys(hosts, "127.0.0.1"),
            **{f"taskmanager.memory.{name}": f"{size}m" for name, size in sizes.items()},
            "taskmanager.cpu.cores": 2,
            "taskmanager.numberOfTaskSlots": 2,
            "jobmanager.rpc.port": free_port(),
            "rest.port": self.rest_port,
            "state.checkpoints.dir": (self.folder / "checkpoints").as_uri(),
        }
        lines = [f"{name}: {value}\n" for name, value in settings.items()]
        (self.workers / "flink-conf.yaml").write_text("".join(lines))

    def _start(self, main_class):
        """An empty file system covers the submitter's folder, for this process alone."""
        hide = f'mount -t tmpfs none "{self.submitter}" && exec "$@"'
        java = f'{JAVA} -Djava.io.tmpdir="$PWD" {main_class} --configDir .'
        return self.terminal(
            f"PATH=\"$PWD/bin:$PATH\" unshare --mount --map-root-user sh -c '{hide}' sh {java}",
            self.workers,
            JAR=self.jar,
            RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT="1",
            PYTHONPATH="",
            PIP_NO_INDEX="1",
        )

    def _slots(self):
        with contextlib.suppress(OSError):
            return self.rest("/overview")["slots-total"]

    def submit(self, command, **variables):
        """Runs a command of the page in the submitter's clone."""
        command = command.replace("jobmanager:8081", f"127.0.0.1:{self.rest_port}")
        return self.terminal(
            FLINK + command,
            self.submitter,
            TMPDIR=self.submitter / "tmp",
            SOUND=self.folder / "sound.wav",
            NOTES=self.notes,
            JAR=self.jar,
            FLINK_CONF_DIR=self.workers,
            # There is no network. To pip, 0 means that it builds with what is installed.
            PIP_NO_BUILD_ISOLATION="0",
            **variables,
        )

    def job_command(self):
        command = replaced(block(GUIDE, "FlinkRunner"), "/opt/apache/beam/boot", beam_boot())
        return f'{command} --flink_job_server_jar="$JAR" --semi_persist_dir="{self.workers}"'

    def start_job(self, command):
        self.submit(command).wait_for(lambda: self.rest("/jobs")["jobs"], "the job")
        return self.running_job()

    def starts(self):
        """The starts of the batches so far."""
        lines = self.notes.read_text().split("\n")[:-1] if self.notes.exists() else []
        notes = list(map(json.loads, lines))
        assert all(Path(module).is_relative_to(self.workers) for _, module in notes)
        return [start for start, _ in notes]

    def wait_for_batches(self, job, count):
        def is_enough():
            assert not self.rest(f"{job}/exceptions").get("root-exception")
            return len(self.starts()) >= count

        wait_for(is_enough, "batches", 240)
        starts = sorted(self.starts())
        assert starts == [1000 * n for n in range(len(starts))]


@pytest.fixture
def cluster(tmp_path, terminal):
    return Cluster(tmp_path, terminal)


def test_flinks_workers_get_the_wheel_and_the_job_resumes_from_a_savepoint(cluster, tmp_path):
    cluster.submit(block(GUIDE, "pip wheel")).finish()
    job = cluster.start_job(cluster.job_command())
    cluster.wait_for_batches(job, 3)

    savepoints = tmp_path / "savepoints"
    stop = block(PAGE, "flink stop")
    printed = cluster.submit(stop, SAVEPOINTS=savepoints.as_uri(), JOB_ID=Path(job).name).finish()
    [savepoint] = re.findall(r"(?m)^Savepoint completed. Path: (\S+)", printed)
    before = len(cluster.starts())

    to_jar = "--flink_master=jobmanager:8081", "--output_executable_path=job.jar"
    cluster.submit(replaced(cluster.job_command(), *to_jar)).finish()
    cluster.submit(block(PAGE, "flink run"), SAVEPOINT=savepoint).finish()
    cluster.wait_for_batches(cluster.running_job(), before + 3)


def test_flinks_workers_build_the_package_from_the_setup_file(cluster):
    command, count = re.subn(
        r"--extra_package=\S+", "--setup_file=./setup.py", cluster.job_command()
    )
    assert count == 1
    cluster.wait_for_batches(cluster.start_job(command), 3)
