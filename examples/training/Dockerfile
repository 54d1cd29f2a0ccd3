ARG IMGBUILD_IMAGE
# This was FROM pytorch/pytorch:2.6.0-cuda12.4-cudnn9-devel.
FROM ${IMGBUILD_IMAGE}
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
WORKDIR /workspace
COPY pyproject.toml setup.py ./
COPY csrc csrc
COPY shift shift
RUN pip install --no-build-isolation --editable .
COPY train.py .
CMD ["python", "train.py"]
