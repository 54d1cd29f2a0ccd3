"""The steps of a transcription that need no downloaded model: finding speech, and its features."""

import ctranslate2
import numpy as np
from faster_whisper.feature_extractor import FeatureExtractor
from faster_whisper.vad import get_speech_timestamps

RATE = 16_000
assert get_speech_timestamps(np.zeros(RATE, np.float32)) == []

tone = np.sin(2 * np.pi * 440 * np.arange(RATE) / RATE).astype(np.float32)
features = np.ascontiguousarray(FeatureExtractor()(tone))
halved = ctranslate2.StorageView.from_array(features).to(ctranslate2.DataType.float16)
assert np.allclose(np.array(halved), features, atol=0.01)
print(f"a 440 Hz tone peaks in mel band {features[:, 50].argmax()} of {len(features)}")
