"""Each message about a table names a flag, and with it the result is right. On FnApiRunner."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest

import beam_dataflow as df
from beam_dataflow.pipelines.command import main
from tests.audio_samples import lines

pytestmark = pytest.mark.usefixtures("in_tmp_path")
SECONDS = "--time-column t --time-unit s"
JUNE = 1686096000  # 2023-06-07 UTC
NAN = float("nan")


def run(flags, inputs="t.csv"):
    return main(["batch", inputs, *shlex.split(flags), "--output=out", "--overwrite"])


#: The file, flags that are not enough, what is said, the remedy, and each row's second and values.
REMEDIES = [
    ("t,x\n1,2\n", "--time-column t", "needs --time-unit", "--time-unit s", [[1, 2]]),
    ("1,2\n", SECONDS, "give --no-header", "--no-header --time-column 0", [[1, 2]]),
    ("0,2\n1,3\n", "--time-column 0 --time-unit s", "--no-header", "--no-header", [[0, 2], [1, 3]]),
    (
        "1,5\n2,5\n",
        "--sample-rate .5",
        "--no-header",
        "--no-header --decimal ,",
        [[0, 1.5], [2, 2.5]],
    ),
    ("0,1\n2,3\n", "--time-column 0 --time-unit s", "give --header", "--header", [[2, 3]]),
    ("t x\n1  2\n", SECONDS, "--delimiter whitespace", "--delimiter whitespace", [[1, 2]]),
    ("x\n1 234\n", "--sample-rate 1", "--delimiter '|'", "--delimiter '|'", [[0, 1234]]),
    ("t:x\n1:2\n", SECONDS, "its --delimiter", "--delimiter :", [[1, 2]]),
    (
        "t,x\n45084.5,1\n",
        "--time-column t",
        '"spreadsheet" gives 2023-06-07 12:00',
        "--time-unit spreadsheet",
        [[JUNE + 43200, 1]],
    ),
    (
        "t,x\n2023-06-07/2023-06-08,1\n",
        "--time-column t --time-format %Y-%m-%d/%Y-%m-%d",
        "Leave it out",
        "--time-format ''",
        [[JUNE, 1]],
    ),
    (
        "t,x\n1,ERR\n2,ERR\n3,4\n",
        SECONDS,
        "--na-values",
        "--na-values ERR",
        [[1, NAN], [2, NAN], [3, 4]],
    ),
    (
        "t,x\n0,1\n2,1\n4,1\n1,2\n3,2\n5,2\n",
        SECONDS,
        "give --unordered",
        "--unordered",
        [[n, 1 + n % 2] for n in range(6)],
    ),
    (
        "t,of,x\n0,in,1\n0,out,2\n1,in,1\n1,out,2\n",
        SECONDS,
        "--key-column of",
        "--key-column of",
        [[0, 1], [1, 1], [0, 2], [1, 2]],
    ),
    ("x\n5\n6\n", "", "add --sample-rate", "--sample-rate 2 --start-time 1000", [[1, 5], [1.5, 6]]),
    ("a,b\n" * 140 + "t,x\n1,2\n", SECONDS, "give --skip-rows", "--skip-rows 140", [[1, 2]]),
    ("Log\nt,x\n1,2\n", "--time-column 0 --time-unit s", "--skip-rows", "--skip-rows 1", [[1, 2]]),
    ("t,°\n1,2\n".encode("cp1252"), SECONDS, "--encoding cp1252", "--encoding cp1252", [[1, 2]]),
    ("t,x\n1,2\n".encode("utf-16"), SECONDS, "--encoding utf-16", "--encoding utf-16", [[1, 2]]),
    ('t,x\n1,"1,234"\n', SECONDS, "--decimal , or --decimal .", "--decimal ,", [[1, 1.234]]),
    ('t,x\n1,"1,234"\n', SECONDS, "--decimal , or --decimal .", "--decimal .", [[1, 1234]]),
    ("t,x\n1,2\n2,ERR\n", SECONDS, "--na-values", "--na-values ERR,OFF", [[1, 2], [2, NAN]]),
    ("t,V,V\n1,2,3\n", f"{SECONDS} --values V", "one of [1, 2]", "--values 2", [[1, 3]]),
    ("t,x\n1,2.5\n", f"{SECONDS} --dtype int8", "another --dtype", "--dtype float32", [[1, 2.5]]),
    ("t,x,note\n1,2\n2,3,4\n", SECONDS, "ends before the column", "--values x", [[1, 2], [2, 3]]),
    (
        "t,x\n23.06.07 00:00,2\n",
        "--time-column t",
        "Give --time-format, such as '%d.%m.%y %H:%M' or '%y.%m.%d %H:%M'",
        "--time-format '%y.%m.%d %H:%M'",
        [[JUNE, 2]],
    ),
    *(
        (
            "Date;Time;x\n07.06.2023;23:00:00;1\n08.06.2023;01:00:00;2\n",
            f"--time-column Time {more}",
            "--time-column Date,Time",
            f"--time-column Date,Time {remedy}",
            [[JUNE + 23 * 3600, 1], [JUNE + 25 * 3600, 2]],
        )
        for more, remedy in [("", ""), ("--time-format %X", "--time-format '%d.%m.%Y %X'")]
    ),
    (
        "t,x\n2023-03-26 02:30,2\n",
        "--time-column t --timezone Europe/Berlin",
        "--timezone +01:00 or --timezone +02:00",
        "--timezone +01:00",
        [[1679794200, 2]],
    ),
]


@pytest.mark.parametrize(("text", "flags", "said", "remedy", "rows"), REMEDIES)
def test_following_a_message_gives_the_right_rows(text, flags, said, remedy, rows, capsys):
    Path("t.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    run(f"--batch-size 1 {flags}")
    assert said in capsys.readouterr().err
    assert run(f"--batch-size 1 {flags} {remedy}") == 0
    assert capsys.readouterr().err == ""
    got = [[batch.start_time / 1000, *batch.data[0]] for _, batch in df.load_batches("out")]
    np.testing.assert_array_equal(got, rows)


@pytest.mark.parametrize(
    ("values", "row"),
    [("'Temp, C'", [5]), ("1", [6]), ("2", [6]), ("""'"Temp, C",1'""", [5, 6])],
)
def test_a_name_wins_over_a_number_and_over_a_list(values, row):
    Path("t.csv").write_text('t,"Temp, C",1\n0,5,6\n')
    assert run(f"{SECONDS} --batch-size 1 --values {values}") == 0
    assert [batch.data.tolist() for _, batch in df.load_batches("out")] == [[row]]


@pytest.mark.parametrize("order", ["", "--in-order"])
def test_what_was_read_is_said(order, capsys):
    Path("in").mkdir()
    Path("in/t.csv").write_text("t,z,note,y\n" + "".join(f"{n / 50},1,a,2\n" for n in range(99)))
    Path("in/t.xlsx").touch()
    assert run(f"{SECONDS} --time-window 1000 {order}", "in") == 0
    assert capsys.readouterr() == (
        "1 file, 99 rows, 2 batches, 0 rejections. Columns: 'z', 'y'. Times: 1970-01-01 00:00:00 "
        "to 1970-01-01 00:00:01.96 UTC, usually every 20 ms. Skipped 1 .xlsx. "
        "Wrote out/manifest.jsonl\n",
        "",
    )
    assert json.loads(Path("out/format.json").read_text())["columns"] == ["z", "y"]


@pytest.mark.parametrize("order", ["", "--in-order"])
@pytest.mark.parametrize(("more", "counts"), [("", [2, 2, 3]), ("--hop 500", [3, 4, 5])])
def test_drop_remainder_drops_the_windows_that_a_stream_does_not_fill(more, counts, order):
    rows = [f"{n / 30},{key},1\n" for key in (69, 89, 90) for n in range(key)]
    Path("t.csv").write_text("".join(["t,id,x\n", *rows]))
    assert run(f"{SECONDS} --key-column id --time-window 1000 --drop-remainder {more} {order}") == 0
    assert [(key, len(batch.data)) for key, batch in df.load_batches("out")] == [
        (key, 30)
        for key, count in zip(("69", "89", "90"), counts, strict=True)
        for _ in range(count)
    ]


def test_drop_remainder_needs_the_rows_ends_if_windows_are_not_on_the_clock(capsys):
    Path("t.csv").write_text("t,to,x\n" + "".join(f"{n},{n + 1},1\n" for n in range(1, 6)))
    flags = f"{SECONDS} --values x --time-window 2000 --align stream --drop-remainder"
    assert run(flags) == 2
    assert "Give --end-column or --align clock" in capsys.readouterr().err
    assert not Path("out").exists()
    for more, lengths in [("--end-column to", [2, 2]), ("--align clock", [1, 2, 2])]:
        assert run(f"{flags} {more}") == 0
        assert [len(batch.data) for _, batch in df.load_batches("out")] == lengths


@pytest.mark.parametrize("order", ["", "--in-order"])
def test_files_that_share_a_key_give_whole_windows(order, capsys):
    Path("in").mkdir()
    for name, times in {"a": range(4, 8), "b": range(4)}.items():
        Path(f"in/{name}.csv").write_text("t,id,x\n" + "".join(f"{t},7,{t}\n" for t in times))
    flags = f"{SECONDS} --key-column id --time-window 3000 --drop-remainder {order}"
    assert (run(flags, "in"), capsys.readouterr().err) == (0, "")
    expected = [("7", [0, 1, 2]), ("7", [3, 4, 5])]
    assert [(key, b.data.ravel().tolist()) for key, b in df.load_batches("out")] == expected

    Path("in/c.csv").write_text("t,id,temp\n1,7,37\n")
    assert run(flags, "in") == 1
    assert "Give --values" in capsys.readouterr().err
    assert [each["stream"] for each in lines("out/rejected.jsonl")] == ["in/c.csv"]
    assert [(key, b.data.ravel().tolist()) for key, b in df.load_batches("out")] == expected
