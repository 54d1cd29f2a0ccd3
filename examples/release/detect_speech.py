"""Print when a recording is loud enough to be speech. With no file, it makes up a tone."""

import os
import sys

import soundfile
import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
if sys.argv[1:]:
    samples, rate = soundfile.read(sys.argv[1], dtype="float32", always_2d=True)
    wave = torch.from_numpy(samples).mean(1)
else:
    rate = 16_000
    wave = torch.cat([torch.zeros(rate), torch.arange(rate).mul(0.1).sin(), torch.zeros(rate)])
energy = torch.nn.functional.avg_pool1d(wave.to(device).square()[None], rate // 10)[0]
seconds = [round(n / 10, 1) for n in (energy > 0.01).nonzero().flatten().tolist()]
print(f"asr {os.environ['ASR_VERSION']} on the {device}: sound at {seconds}")
