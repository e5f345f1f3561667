"""A stream's lines of the transcript as a SubRip (``.srt``) file."""

from collections import defaultdict
from collections.abc import Iterator

from beam_dataflow.pipelines.output.folder import OutputFolder, stream_name
from beam_dataflow.pipelines.output.journal import Record


def write_subtitles(folder: OutputFolder, stream: str, lines: Iterator[Record]) -> None:
    """Writes one cue for each line. With no line there is no file: players refuse an empty one."""
    channels = defaultdict(list)
    for line in lines:
        channels[f".{line['channel']}" if "channel" in line else ""].append(line)
    for channel, own in channels.items():
        with folder.writing(f"subtitles/{stream_name(stream)}{channel}.srt") as file:
            for number, line in enumerate(own, 1):
                span = f"{clock_time(line['start_time'])} --> {clock_time(line['end_time'])}"
                file.write(f"{number}\n{span}\n{line['text']}\n\n".encode())


def clock_time(millis: float) -> str:
    """Writes a time as SubRip does: ``01:02:03,456``."""
    seconds, rest = divmod(round(millis), 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02},{rest:03}"
