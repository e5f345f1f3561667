"""What a Beam expert would write by hand instead of ``TimeBatch``.

Each rival sorts a stream's frames and joins them. None checks a frame, removes copies or reports
late ones. Each comes in two forms: one shuffles the arrays, as nearly all pipelines do, and one
shuffles their bytes under standard coders, which is faster but fixes dtype and shape in the code.
"""

from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.transforms import window
from apache_beam.transforms.userstate import BagStateSpec, TimerSpec, on_timer
from apache_beam.utils.timestamp import Timestamp

import beam_dataflow as df
from benchmarks.jobs import FRAMES, Job

#: ``(start, end, flags, data)``
Item = tuple[int, int, int, Any]
_BY_START = itemgetter(0)
_LAST_MOMENT = window.GlobalWindow().max_timestamp().micros // 1000 / 1000


class Form:
    """How frames travel through a rival, and how they are joined afterwards."""

    def __init__(self, job: Job, as_bytes: bool) -> None:
        self.job, self.as_bytes = job, as_bytes
        self.item: Any = tuple[int, int, int, bytes] if as_bytes else Item

    def keyed(self) -> beam.PTransform:
        as_bytes = self.as_bytes

        def pack(element: tuple[str, df.Frame]) -> tuple[str, Item]:
            key, f = element
            return key, (
                f.start_time,
                f.end_time,
                int(f.flags),
                f.data.tobytes() if as_bytes else f.data,
            )

        return "Pack" >> beam.Map(pack).with_output_types(beam.typehints.Tuple[str, self.item])

    def stamped(self) -> beam.PTransform:
        as_bytes = self.as_bytes

        def pack(element: tuple[str, df.Frame]) -> Any:
            key, f = element
            item = f.start_time, f.end_time, 0, f.data.tobytes() if as_bytes else f.data
            return window.TimestampedValue((key, item), Timestamp(micros=f.start_time * 1000))

        return "Pack" >> beam.Map(pack).with_output_types(beam.typehints.Tuple[str, self.item])

    def numbered(self) -> beam.PTransform:
        as_bytes, length = self.as_bytes, self.job.time_window

        def pack(element: tuple[str, df.Frame]) -> tuple[tuple[str, int], Item]:
            key, f = element
            item = f.start_time, f.end_time, 0, f.data.tobytes() if as_bytes else f.data
            return (key, f.start_time // length), item

        hint = beam.typehints.Tuple[tuple[str, int], self.item]
        return "Pack" >> beam.Map(pack).with_output_types(hint)

    def join(self, items: list[Item]) -> df.Frame:
        job, parts = self.job, [item[3] for item in items]
        if self.as_bytes:
            shape = (-1, *job.shape[1 if job.batch_dim == 0 else 0 :])
            data = np.frombuffer(bytearray().join(parts), job.dtype).reshape(shape)
        else:
            data = np.concatenate(parts) if job.batch_dim == 0 else np.stack(parts)
        return df.Frame(data, items[0][0], items[-1][1])

    def cut(self, element: tuple[Any, Iterable[Item]]) -> Iterator[tuple[str, df.Frame]]:
        """Joins a group: all of it, or each of its segments."""
        key, items = element[0], sorted(element[1], key=_BY_START)
        key = key if isinstance(key, str) else key[0]
        first = 0
        if self.job.segment:
            for after in [n for n, item in enumerate(items, 1) if item[2]]:
                yield key, self.join(items[first:after])
                first = after
        if first < len(items):
            yield key, self.join(items[first:])

    def joined(self) -> beam.PTransform:
        return "Join" >> beam.FlatMap(self.cut).with_output_types(FRAMES)


def fixed_windows(frames: beam.PCollection, form: Form) -> beam.PCollection:
    # A live source has stamped its frames already.
    items = frames | (form.stamped() if frames.is_bounded else form.keyed())
    windows = beam.WindowInto(window.FixedWindows(form.job.time_window / 1000))
    return items | windows | beam.GroupByKey() | form.joined()


def numbered_keys(frames: beam.PCollection, form: Form) -> beam.PCollection:
    return frames | form.numbered() | beam.GroupByKey() | form.joined()


def into_batches(frames: beam.PCollection, form: Form) -> beam.PCollection:
    size = form.job.time_window // form.job.period
    return frames | form.numbered() | beam.GroupIntoBatches(size) | form.joined()


def whole_streams(frames: beam.PCollection, form: Form) -> beam.PCollection:
    return frames | form.keyed() | beam.GroupByKey() | form.joined()


def bag_and_timer(frames: beam.PCollection, form: Form) -> beam.PCollection:
    bag_spec = BagStateSpec("frames", beam.coders.registry.get_coder(form.item))
    flag_spec, end_spec = (TimerSpec(name, beam.TimeDomain.WATERMARK) for name in ("flag", "end"))

    class Segments(beam.DoFn):
        """Stores every frame, and cuts when the watermark has passed one with a flag."""

        def process(
            self,
            element: tuple[str, Item],
            bag: Any = beam.DoFn.StateParam(bag_spec),
            flag: Any = beam.DoFn.TimerParam(flag_spec),
            end: Any = beam.DoFn.TimerParam(end_spec),
        ) -> None:
            item = element[1]
            bag.add(item)
            if item[2]:
                flag.set(Timestamp(micros=item[0] * 1000), dynamic_timer_tag=str(item[0]))
            elif item[0] == 0:
                end.set(_LAST_MOMENT)

        @on_timer(flag_spec)
        def flagged(
            self,
            key: str = beam.DoFn.KeyParam,
            now: Timestamp = beam.DoFn.TimestampParam,
            bag: Any = beam.DoFn.StateParam(bag_spec),
        ) -> Iterator[tuple[str, df.Frame]]:
            items, limit = list(bag.read()), now.micros // 1000
            bag.clear()
            for item in items:
                if item[0] > limit:
                    bag.add(item)
            return form.cut((key, [item for item in items if item[0] <= limit]))

        @on_timer(end_spec)
        def ended(
            self, key: str = beam.DoFn.KeyParam, bag: Any = beam.DoFn.StateParam(bag_spec)
        ) -> Iterator[tuple[str, df.Frame]]:
            items = list(bag.read())
            bag.clear()
            return form.cut((key, items))

    return frames | form.keyed() | beam.ParDo(Segments()).with_output_types(FRAMES)


Build = Callable[[beam.PCollection], beam.PCollection]


def rivals(job: Job, live: bool) -> dict[str, Build]:
    """Those that can do the job, by name."""
    if job.segment:
        ways = {"stateful DoFn": bag_and_timer} if live else {"GroupByKey": whole_streams}
    else:
        ways = {"FixedWindows + GroupByKey": fixed_windows}
        if not live:
            ways["GroupIntoBatches"] = into_batches
            ways["GroupByKey, window in the key"] = numbered_keys
    return {
        f"{name}, {'bytes' if as_bytes else 'arrays'}": _bound(way, Form(job, as_bytes))
        for name, way in ways.items()
        # On Flink, where runs are slow, only the faster form races.
        for as_bytes in ((True,) if live else (False, True))
    }


def _bound(way: Callable[[beam.PCollection, Form], beam.PCollection], form: Form) -> Build:
    return lambda frames: way(frames, form)
