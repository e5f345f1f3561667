"""The engines that tests run on, by name."""

import contextlib
import json
import os
import pickle
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request
import uuid
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

ROOT = Path(__file__).parent.parent
FLINK_VERSION = "1.20"


class Engine:
    #: A runner's class, in place of the one that the flags name.
    runner = None

    def __init__(self, name, *flags):
        self.name, self._flags = name, flags

    def flags(self):
        return list(self._flags)

    def pipeline(self, *flags, streaming=False):
        flags = [*self.flags(), *flags, *(["--streaming"] if streaming else [])]
        return beam.Pipeline(
            self.runner and self.runner(), PipelineOptions(flags, save_main_session=False)
        )


FN_API = Engine("FnApiRunner", "--runner=FnApiRunner")
FN_API_PROCESSES = Engine(
    "FnApiRunner with 2 processes",
    "--runner=FnApiRunner",
    "--direct_num_workers=2",
    "--direct_running_mode=multi_processing",
)
BUNDLE_BASED = Engine("BundleBasedDirectRunner", "--runner=BundleBasedDirectRunner")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, what, seconds=120):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Gave up after {seconds} s of waiting for {what}."
        time.sleep(0.1)
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def server(command, port, log):
    def is_up():
        assert process.poll() is None, f"{command[0]} ended:\n{log.read_text()}"
        return is_listening(port)

    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)
    try:
        wait_for(is_up, command[0])
        yield
    finally:
        process.kill()
        process.wait()


def prism_engine():
    binary = os.environ.get("PRISM") or ROOT / ".tools" / f"prism-{beam.__version__}" / "prism"
    if not shutil.which(binary):
        raise RuntimeError(f"No Prism at {binary}. Run `make test-runners`, or set PRISM.")
    return Engine("Prism", "--runner=PrismRunner", f"--prism_location={shutil.which(binary)}")


def one_key_prism_engine():
    """Prism with one key in each bundle, and with the steps that only Dataflow gets."""
    from apache_beam.runners.portability.job_server import StopOnExitJobServer
    from apache_beam.runners.portability.prism_runner import PrismJobServer, PrismRunner

    from beam_dataflow.transforms import runners

    binary = ROOT / ".tools" / f"one-key-prism-{beam.__version__}" / "prism"
    if not shutil.which(binary):
        raise RuntimeError(f"No Prism at {binary}. Run `make test-runners`.")
    runners._ENGINES["LikeDataflow"] = runners.Engine.PRISM | runners.Engine.DATAFLOW
    engine = Engine("Prism", "--runner=PrismRunner", f"--prism_location={binary}")
    # Beam would use the first Prism that the process has started, whichever program that is.
    own = StopOnExitJobServer(PrismJobServer(PipelineOptions(engine.flags())))
    engine.runner = type("LikeDataflow", (PrismRunner,), {"default_job_server": lambda *_: own})
    return engine


def beam_boot():
    """The program with which Beam's Python images start a worker."""
    built = ROOT / ".tools" / f"boot-{beam.__version__}" / "container"
    binary = os.environ.get("BEAM_BOOT") or built
    if not shutil.which(binary):
        raise RuntimeError(f"No boot at {binary}. Run `make test-flink`, or set BEAM_BOOT.")
    return os.path.abspath(shutil.which(binary))


JARS = {
    "FLINK_JOB_SERVER_JAR": f":runners:flink:{FLINK_VERSION}:job-server:shadowJar",
    "EXPANSION_SERVICE_JAR": ":sdks:java:io:expansion-service:shadowJar",
}


def beam_jar(variable):
    """The jar that an environment variable names, or else the one that Beam downloads."""
    from apache_beam.utils.subprocess_server import JavaJarServer

    if jar := os.environ.get(variable):
        if not Path(jar).is_file():
            raise RuntimeError(f"{variable} names {jar}, which is not a file.")
        return jar
    try:
        return JavaJarServer.local_jar(JavaJarServer.path_to_beam_jar(JARS[variable]))
    except Exception as error:
        raise RuntimeError(
            f"Beam could not download {JARS[variable]} ({error}). Set {variable} to a copy of it."
        ) from None


class FlinkApi:
    """The REST API of a Flink cluster on loopback."""

    def __init__(self, rest_port):
        self.rest_port = rest_port

    def rest(self, path, body=None, method=None):
        data = None if body is None else json.dumps(body).encode()
        url = f"http://127.0.0.1:{self.rest_port}{path}"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(urllib.request.Request(url, data, method=method), timeout=30) as reply:
            return json.load(reply)

    def running_job(self):
        """Waits for a job to run, and returns its path in the REST API."""

        def running():
            with contextlib.suppress(OSError):
                return [job for job in self.rest("/jobs")["jobs"] if job["status"] == "RUNNING"]

        return f"/jobs/{wait_for(running, 'a running Flink job')[0]['id']}"


class Flink(Engine, FlinkApi):
    """A job server, which starts an embedded cluster for each job. Run one job at a time."""

    def __init__(self, folder, port):
        super().__init__(
            "Flink",
            "--runner=PortableRunner",
            f"--job_endpoint=localhost:{port}",
            "--environment_type=LOOPBACK",
            "--parallelism=2",
        )
        self.folder = folder
        self.configure()

    def configure(self, settings=()):
        """Sets Flink's configuration for the jobs that start from now on."""
        self.rest_port = free_port()
        hosts = ["rest.address", "rest.bind-address", "jobmanager.rpc.address"]
        hosts += ["jobmanager.bind-host", "taskmanager.host", "taskmanager.bind-host"]
        settings = {
            **dict.fromkeys(hosts, "127.0.0.1"),
            "rest.port": self.rest_port,
            "state.checkpoints.dir": (self.folder / "checkpoints").as_uri(),
            **dict(settings),
        }
        lines = [f"{name}: {value}\n" for name, value in settings.items()]
        (self.folder / "flink-conf.yaml").write_text("".join(lines))


@contextlib.contextmanager
def flink_engine():
    with tempfile.TemporaryDirectory(prefix="flink-") as name:
        folder, port = Path(name), free_port()
        engine = Flink(folder, port)
        command = [
            "java",
            "-Xmx4g",
            # A live job with a side input needs it.
            "--add-opens=java.base/java.util=ALL-UNNAMED",
            f"-Djava.io.tmpdir={folder}",
            "-jar",
            beam_jar("FLINK_JOB_SERVER_JAR"),
        ]
        command += ["--job-host=localhost", f"--job-port={port}", "--artifact-port=0"]
        command += ["--expansion-port=-1", "--flink-master=[local]", f"--flink-conf-dir={folder}"]
        command += [f"--artifacts-dir={folder / 'artifacts'}"]
        with server(command, port, folder / "server.log"):
            yield engine


class Sink:
    """Collects elements from workers in any process, through files."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)

    def write(self):
        return beam.ParDo(_Write(self.folder))

    def records(self):
        """Each element with its timestamp, its window and the time at which it came."""
        records = []
        for path in self.folder.glob("*.pickle"):
            with path.open("rb") as file, contextlib.suppress(EOFError, pickle.UnpicklingError):
                while True:
                    records.append(pickle.load(file))
        return records

    def elements(self):
        return [record[0] for record in self.records()]


class _Write(beam.DoFn):
    def __init__(self, folder):
        self._folder = folder

    def setup(self):
        self._path = self._folder / f"{uuid.uuid4().hex}.pickle"

    def process(self, element, stamp=beam.DoFn.TimestampParam, window=beam.DoFn.WindowParam):
        span = None
        if isinstance(window, beam.window.IntervalWindow):
            span = window.start.micros / 1000, window.end.micros / 1000
        with self._path.open("ab") as file:
            file.write(pickle.dumps((element, stamp.micros / 1000, span, time.time())))


def counters(result, step=""):
    """The totals of this package's counters, in the steps whose names contain ``step``."""
    totals = {}
    for counter in result.metrics().query()["counters"]:
        if counter.key.metric.namespace == "beam_dataflow" and step in counter.key.step:
            name = counter.key.metric.name
            totals[name] = totals.get(name, 0) + counter.result
    return totals


def distributions(result):
    """This package's distributions by name, each of one step."""
    found = result.metrics().query()["distributions"]
    ours = [each for each in found if each.key.metric.namespace == "beam_dataflow"]
    return {each.key.metric.name: each.result for each in ours if each.result.count}


def assert_counts(engine, result, **expected):
    counts = counters(result)
    for name, count in expected.items():
        if engine.name == "Prism":
            # It loses a bundle's counts when two are the first to report a counter at once.
            assert 0 < counts[name] <= count, name
        else:
            assert counts.get(name, 0) == count, name
