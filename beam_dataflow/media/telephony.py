"""The files that Asterisk keeps without a header. Only their extension tells their format."""

_LINEAR_RATES = {"": 8000, "12": 12_000, "16": 16_000, "24": 24_000, "32": 32_000}
_LINEAR_RATES |= {"44": 44_100, "48": 48_000, "96": 96_000, "192": 192_000}

#: libsndfile's name for the coding, and the rate. All are mono. Asterisk also has ``.pcm`` and
#: ``.raw``, but other programs use those for any coding and rate.
UNCODED = {f".sln{name}": ("PCM_16", rate) for name, rate in _LINEAR_RATES.items()}
UNCODED |= dict.fromkeys((".ulaw", ".ulw", ".ul", ".mu"), ("ULAW", 8000))
UNCODED |= dict.fromkeys((".alaw", ".alw", ".al"), ("ALAW", 8000))
#: FFmpeg's name for the format.
CODED = {".g722": "g722", ".gsm": "gsm"}
