"""Finds Flink's job server, then runs a module: ``python -m tests.with_flink MODULE [ARG...]``.

The job server and Beam's loopback workers listen on every interface, with no authentication. So
where the system allows it, the module runs in a network namespace that has only loopback.
"""

import os
import shutil
import subprocess
import sys

from tests.engines import JARS, beam_jar

LOOPBACK_UP = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def isolation():
    if shutil.which("unshare"):
        for unshare in (["unshare", "--net"], ["unshare", "--net", "--map-root-user"]):
            if not subprocess.run([*unshare, *LOOPBACK_UP, "true"], capture_output=True).returncode:
                return [*unshare, *LOOPBACK_UP]
    print("No network namespace here: use a firewall, or a trusted network.", file=sys.stderr)
    return []


def download_recognisers():
    """Those of the Kafka example and of its test, while there still is a network."""
    from beam_dataflow.transforms.speech.recognition import SpeechModel

    for name in ("openai/whisper-base", "openai/whisper-tiny"):
        SpeechModel(name, None, may_be_silent=False).load_model()
    os.environ["HF_HUB_OFFLINE"] = "1"


if __name__ == "__main__":
    if not shutil.which("java"):
        sys.exit("Flink needs Java. Install Java 17, and put `java` on PATH.")
    try:
        for variable in JARS if "kafka" in sys.argv else ["FLINK_JOB_SERVER_JAR"]:
            os.environ[variable] = os.path.abspath(beam_jar(variable))
    except RuntimeError as error:
        sys.exit(str(error))
    if "kafka" in sys.argv:
        download_recognisers()
    command = [*isolation(), sys.executable, "-m", *sys.argv[1:]]
    os.execvp(command[0], command)
