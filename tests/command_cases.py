"""Parameters that between them use each of the command's cutting flags."""

import pytest

PARAMETERS = [
    {"time_window": 130},
    {"time_window": 130, "align": "stream", "drop_remainder": True},
    {"time_window": 130, "straddle": "keep"},
    {"time_window": 130, "straddle": "keep", "max_overlap": 5},
    {"time_window": 200, "hop": 70, "pad_to": 3200, "pad_value": -1.0},
    {"time_window": 130, "max_batch_bytes": 4000},
    {"time_window": -1, "max_duration": 300, "max_gap": 40},
]


def flags_for(parameters):
    flags = {f"--{name.replace('_', '-')}": value for name, value in parameters.items()}
    return [flag if value is True else f"{flag}={value}" for flag, value in flags.items()]


with_every_parameter = pytest.mark.parametrize(
    "parameters", PARAMETERS, ids=lambda parameters: " ".join(flags_for(parameters))
)
