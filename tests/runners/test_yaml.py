"""The streaming example of docs/recipes/yaml.md, run by its own command on Prism and on Flink."""

import json
import re
import shlex
import shutil

from tests.engines import ROOT
from tests.terminals import block, replaced, terminals


def rows(folder, name):
    paths = folder.glob(f"{name}.jsonl-*")
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


def test_batches_and_rejected_rows_reach_their_files_while_the_job_runs(portable_engine, tmp_path):
    shutil.copy(ROOT / "beam_dataflow" / "providers.yaml", tmp_path)
    (tmp_path / "live.yaml").write_text(block("recipes/yaml.md", "streaming: true", "yaml"))
    flags = shlex.join(portable_engine.flags())
    command = replaced(block("recipes/yaml.md", "live.yaml"), "--runner=PrismRunner", flags)

    def has_written_four_windows():
        starts = [row["start_time"] // 5000 for row in rows(tmp_path, "seconds")]
        return len(set(starts)) > 3 and len(rows(tmp_path, "rejected")) > 6

    with terminals(tmp_path / "logs") as terminal:
        terminal(command, tmp_path).wait_for(has_written_four_windows, "the files")

    batches = sorted(rows(tmp_path, "seconds"), key=lambda row: row["start_time"])
    first = int(batches[0]["start_time"] // 1000)
    assert [batch["data"] for batch in batches[:10]] == [
        [tenth for tenth in range(10) if (10 * second + tenth) % 25]
        for second in range(first, first + 10)
    ]
    errors = {
        int(re.search(r"tenths=(\d+)", letter["element"])[1]): letter["msg"]
        for letter in rows(tmp_path, "rejected")
    }
    for tenths in range(10 * first, 10 * (first + 10)):
        if tenths % 25 == 0:
            assert "'timestamp' is empty" in errors[tenths]
