"""The time that the GPU gate on Kubernetes adds, with the image on the node. No GPU is used."""

import json
import os

from benchmarks.bench import BASE
from benchmarks.measure import IMGBUILD, row, run
from support import binaries
from support.cluster import Cluster
from support.servers import Registry

TEST_SECONDS = 2
DOCKERFILE = f"""FROM {BASE}
RUN apt-get update && apt-get install -y --no-install-recommends python3
COPY libkernels.so /usr/local/lib/
CMD ["python3", "-m", "http.server", "8123"]"""


def measure(work):
    (project := work / "project").mkdir()
    (project / "Dockerfile").write_text(DOCKERFILE)
    (project / "libkernels.so").write_bytes(binaries.library(binaries.fatbin((90,))))
    (work / "driver").mkdir()
    variables = {"LD_LIBRARY_PATH": "/standin", "STANDIN_GPUS": "90"}
    container = {"env": [{"name": name, "value": value} for name, value in variables.items()]}
    container["volumeMounts"] = [{"name": "driver", "mountPath": "/standin"}]
    volume = {"name": "driver", "hostPath": {"path": str(binaries.standin_driver(work / "driver"))}}
    (work / "pod.json").write_text(
        json.dumps({"spec": {"containers": [container], "volumes": [volume]}})
    )
    image = {
        "name": "app",
        "dockerfile": "Dockerfile",
        "archs": [90],
        "ready": "http://localhost:8123/",
    }
    image["gpu_tests"] = [f"sleep {TEST_SECONDS}"]
    with Registry(work / "registry") as registry:
        matrix = {"repository": f"{registry.host}/ml", "images": [image]}
        (project / "matrix.yaml").write_text(json.dumps(matrix))
        for command in (["build"], ["publish", "--require-gpu"]):
            run([*IMGBUILD, "matrix", *command], project)
        options = ["--candidate", "--on=kubernetes", f"--pod-template={work}/pod.json"]
        with Cluster() as cluster, cluster.serving(registry):
            _, again = (
                run([*IMGBUILD, "matrix", "test", *options], project, os.environ | cluster.env)
                for _ in range(2)
            )
    row(
        "The GPU gate on Kubernetes, beyond its test's own time",
        again.seconds - TEST_SECONDS,
        None,
        "s",
        15,
        ratio=False,
    )
