"""Whisper, or another speech model from ``transformers``, as a Beam ``ModelHandler``."""

import logging
import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from apache_beam.ml.inference.base import ModelHandler

from beam_dataflow.media.voice import RATE, has_voice

#: Whisper hears this many milliseconds at a time, and no more.
LONGEST = 30_000

_TASK = "automatic-speech-recognition"
#: Whisper's own rule: a clip is silent if its estimate of "no speech" is above the one threshold,
#: unless the mean log-probability of its text is above the other.
_NO_SPEECH = 0.6
_CONFIDENT = -1.0

# A worker's threads share the model. Its tokenizer is not thread-safe, and one call already uses
# every core.
_ONE_CALL = threading.Lock()


class SpeechModel(ModelHandler):
    """Turns clips, each 1-D float32 at 16 kHz, into text. It uses a GPU if there is one.

    Args:
        model: A name on the Hugging Face hub, or a folder.
        language: A code such as ``"en"``. Without it Whisper detects each clip's language.
        may_be_silent: No voice detector has heard the clips, so Whisper is asked whether each has
            speech at all. Otherwise it writes "you" for a pause.
    """

    def __init__(self, model: str, language: str | None, *, may_be_silent: bool) -> None:
        # Beam's own Hugging Face handler imports TensorFlow in older releases.
        super().__init__()
        self._model = model
        self._language = language
        self._may_be_silent = may_be_silent

    def load_model(self, *, show_progress: bool = False) -> Any:
        import transformers

        if not logging.getLogger().isEnabledFor(logging.INFO):
            # One warns on every call about settings that come with Whisper itself, and the other
            # about each retry of a download.
            transformers.logging.set_verbosity_error()
            logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
        if not show_progress:
            transformers.logging.disable_progress_bar()
        pipeline = self._load_from_disk() or transformers.pipeline(_TASK, self._model)
        if (rate := pipeline.feature_extractor.sampling_rate) != RATE:
            raise ValueError(f"it takes audio at {rate} Hz, not {RATE}")
        return pipeline

    def check_language(self, pipeline: Any) -> None:
        """Raises ``ValueError`` if the loaded model cannot be told to expect the language."""
        if self._language is None or self._language in (known := _languages(pipeline) or ["en"]):
            return
        if known == ["en"]:
            raise ValueError(f"{self._model} has no choice of language: leave --language out.")
        raise ValueError(
            f"{self._model} does not know the language {self._language!r}. "
            f"Give --language one of: {' '.join(known)}."
        )

    def _load_from_disk(self) -> Any:
        """Loading by name asks the hub about each file, which takes minutes without a network."""
        from transformers import pipeline
        from transformers.utils import cached_file

        try:
            config = cached_file(self._model, "config.json", local_files_only=True)
            return pipeline(_TASK, os.path.dirname(config))
        except Exception:  # It is not there, or only in part. Loading by name mends or reports it.
            return None

    def run_inference(self, clips: Sequence[np.ndarray], pipeline: Any, _: Any = None) -> list[str]:
        for clip in clips:
            if clip.dtype != np.float32 or clip.ndim != 1 or len(clip) > LONGEST * RATE // 1000:
                raise ValueError(
                    f"A clip must be mono float32 and at most {LONGEST} ms at {RATE} Hz, not "
                    f"{clip.dtype} {clip.shape}. The model would give fluent nonsense for it."
                )
        clips = [np.nan_to_num(clip, posinf=0, neginf=0) for clip in clips]
        with _ONE_CALL:
            if pipeline.model.config.model_type == "whisper":
                texts = self._whisper(list(clips), pipeline)
            else:
                # One at a time: padding changes what a model such as wav2vec2 hears.
                texts = [result["text"] for result in pipeline(list(clips), batch_size=1)]
        return [" ".join(text.split()) for text in texts]

    def _whisper(self, clips: list[np.ndarray], pipeline: Any) -> list[str]:
        # Calling the pipeline would search five beams, and run the encoder, which is most of the
        # work, once more to detect the language.
        import torch
        from transformers.modeling_outputs import BaseModelOutput

        model = pipeline.model
        features = pipeline.feature_extractor(clips, sampling_rate=RATE, return_tensors="pt")
        choices = {"task": "transcribe", "language": self._language} if _languages(pipeline) else {}
        with torch.inference_mode():
            heard = model.get_encoder()(features.input_features.to(model.device, model.dtype))[0]
            result = model.generate(
                encoder_outputs=BaseModelOutput(heard),
                return_dict_in_generate=True,
                output_scores=self._may_be_silent,
                **choices,
            )
            texts = pipeline.tokenizer.batch_decode(result.sequences, skip_special_tokens=True)
            if not self._may_be_silent:
                return list(texts)
            ratings = zip(clips, _no_speech(model, heard), _confidence(model, result), strict=True)
        # Whisper is confident of the "you" that it writes for noise, so the detector must agree.
        kept = [p < _NO_SPEECH or (mean > _CONFIDENT and has_voice(c)) for c, p, mean in ratings]
        return [text if is_kept else "" for text, is_kept in zip(texts, kept, strict=True)]


def _confidence(model: Any, result: Any) -> list[float]:
    """For each clip, the mean log-probability of its tokens, up to the one that ends its text."""
    scores = model.compute_transition_scores(result.sequences, result.scores, normalize_logits=True)
    is_end = result.sequences[:, -scores.shape[1] :] == model.generation_config.eos_token_id
    counts = is_end.cumsum(1) <= is_end.long()
    means: list[float] = (scores.where(counts, 0).sum(1) / counts.sum(1)).tolist()
    return means


def _no_speech(model: Any, heard: Any) -> list[float]:
    """For each clip, the probability that Whisper's first token is "no speech"."""
    import torch

    tokens = model.generation_config
    start = torch.full((len(heard), 1), tokens.decoder_start_token_id, device=model.device)
    first = model(encoder_outputs=(heard,), decoder_input_ids=start, use_cache=False).logits[:, 0]
    # That token has had two names, but always the place before "no timestamps".
    probabilities: list[float] = first.softmax(-1)[:, tokens.no_timestamps_token_id - 1].tolist()
    return probabilities


def _languages(pipeline: Any) -> list[str]:
    """The codes that a multilingual Whisper takes. Other models have none."""
    settings = getattr(pipeline.model, "generation_config", None)
    if not getattr(settings, "is_multilingual", False):
        return []
    return sorted(token.strip("<|>") for token in getattr(settings, "lang_to_id", {}))
