import pytest

from beam_dataflow.pipelines.cli.beam_flags import pipeline_options

FLINK = "--runner=FlinkRunner"


@pytest.mark.parametrize(
    ("flags", "live", "expected"),
    [
        ([], False, {"runner": "FnApiRunner"}),
        ([], True, {"runner": "PrismRunner", "streaming": True}),
        ([FLINK], False, {"runner": "FlinkRunner"}),
        (
            [FLINK, "--checkpointing_interval=1000"],
            True,
            {
                "runner": "FlinkRunner",
                "streaming": True,
                "checkpointing_interval": "1000",
                "shutdown_sources_after_idle_ms": "65000",
            },
        ),
        (
            [
                *("--runner", "PortableRunner", "--checkpointing_interval", "1000"),
                *("--max_bundle_time_mills", "9", "--shutdown_sources_after_idle_ms=7"),
            ],
            True,
            {
                "runner": "PortableRunner",
                "streaming": True,
                "checkpointing_interval": "1000",
                "max_bundle_time_mills": 9,
                "shutdown_sources_after_idle_ms": "7",
            },
        ),
    ],
)
def test_a_run_gets_the_flags_that_it_needs_unless_the_user_gave_them(flags, live, expected):
    options = pipeline_options(flags, live=live, playing_seconds=lambda: 60)
    assert options.get_all_options(drop_default=True, retain_unknown_options=True) == expected
