"""`explain` on a long training log that ends in an error, start-up included."""

import json
import random

from benchmarks.measure import IMGBUILD, median, row, run

LINES = (
    "2026-01-05 10:{0:02}:07 INFO [rank0] epoch {0} step {1} loss={2:.4f} lr=3e-05 GPU 0: 71% used\n",
    "\r\x1b[32mEpoch {0}\x1b[0m: {0}%|████▌     | {1}/99999 [01:02<03:04, {2:.2f}it/s]",
    "/opt/conda/lib/python3.11/site-packages/torch/cuda/amp/grad_scaler.py:{0}: UserWarning: step {1}\n",
    "node:{1}:{1} [0] NCCL INFO Channel {0}/0 : 0[0] -> 1[1] via P2P/CUMEM cudaDev 0 nvmlDev 0\n",
    "{{'loss': {2}, 'grad_norm': {2}, 'epoch': {0}}} saving checkpoint-{1}/model.safetensors\n",
)


def measure(work):
    chance, log = random.Random(0), work / "train.log"
    with log.open("w", encoding="utf-8") as file:
        for step in range(3_000_000):
            file.write(chance.choice(LINES).format(step % 60, step, chance.random()))
        file.write("RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error.\n")
    command, size = [*IMGBUILD, "explain", str(log), "--json"], log.stat().st_size / 1e6
    assert [f["cause"] for f in json.loads(run(command).out)["findings"]] == ["shm-too-small"]
    work = f"`explain`, {size:.0f} MB, against 50 MB/s"
    row(work, median(command, times=3), size / 50, "s", 1)
