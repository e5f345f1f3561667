"""``RunModel`` with Beam's own handlers, as they come."""

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.ml.inference.huggingface_inference import HuggingFacePipelineModelHandler

import beam_dataflow as df
from tests.engines import FN_API
from tests.recordings import MODEL, RATE, sentences, word_error

pytestmark = pytest.mark.speech


def test_a_hugging_face_pipeline_takes_several_segments_in_one_call(sink):
    said = dict(zip("ab", (sentences()[1], sentences()[9]), strict=True))
    frames = [(key, f) for key in said for f in df.frames_from_array(said[key].samples, RATE)]
    np.random.default_rng(0).shuffle(frames)
    whisper = HuggingFacePipelineModelHandler(
        "automatic-speech-recognition",
        MODEL,
        load_pipeline_args={"batch_size": 8},
        min_batch_size=8,
        max_batch_size=8,
    )
    with FN_API.pipeline() as pipeline:
        segments = pipeline | beam.Create(frames) | df.TimeBatch(-1, 0, max_duration=30_000)
        _ = segments | df.RunModel(whisper) | beam.Reshuffle() | sink.write()
    results = dict(sink.elements())
    assert results.keys() == said.keys()
    for key, sentence in said.items():
        assert results[key].end_time == pytest.approx(len(sentence.samples) / 16, abs=0.001)
        assert word_error(sentence.text, results[key].data["text"]) < 0.2
