"""Mark each job in /queue as done, with the device that it would be translated on."""

import os
from pathlib import Path

import ctranslate2

device = "cuda" if ctranslate2.get_cuda_device_count() else "cpu"
jobs = sorted(Path("/queue").glob("*.job"))
for job in jobs:
    job.with_suffix(".done").write_text(device)
print(f"user {os.getuid()} did {len(jobs)} jobs on the {device}")
