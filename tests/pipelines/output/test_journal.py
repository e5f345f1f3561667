from hypothesis import given, settings
from hypothesis import strategies as st

from beam_dataflow.pipelines.output.folder import OutputFolder
from beam_dataflow.pipelines.output.journal import RESULTS, Journal


def record(number):
    start = number // 2 * 12.5
    return {"stream": "a.wav", "start_time": start, "end_time": start + 20, "path": f"{number:02}"}


@settings(max_examples=50)
@given(st.lists(st.lists(st.integers(0, 20), min_size=1), max_size=6))
def test_records_come_back_in_order_and_once_however_they_were_written(tmp_path_factory, pages):
    journal = Journal(OutputFolder(str(tmp_path_factory.mktemp("out"))))
    for page in pages:
        journal.add(RESULTS, "a.wav", [record(number) for number in page])
    numbers = sorted({number for page in pages for number in page})
    assert list(journal.records(RESULTS, "a.wav")) == [record(number) for number in numbers]


def test_the_first_record_needs_only_the_first_page(tmp_path, monkeypatch):
    folder, pages_read = OutputFolder(str(tmp_path)), []
    for number in range(0, 100, 2):
        Journal(folder).add(RESULTS, "a.wav", [record(number), record(number + 1)])
    read = folder.read
    monkeypatch.setattr(folder, "read", lambda name: pages_read.append(name) or read(name))
    assert next(Journal(folder).records(RESULTS, "a.wav")) == record(0)
    assert len(pages_read) <= 2
