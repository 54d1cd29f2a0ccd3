"""Dockerfiles for the `app` fixture, which copy a stand-in torch from `site/`."""

import subprocess

VENV = """ARG BASE
FROM ${BASE} AS deps
RUN python3 -m venv --without-pip --system-site-packages /app/.venv
COPY site/ /app/.venv/lib/python3.11/site-packages/
FROM ${BASE}
RUN useradd app
COPY --from=deps --chown=app /app /app
RUN chmod 700 /app/.venv
COPY --chown=app . /app/src
USER app
WORKDIR /app/src
ENV PATH=/app/.venv/bin:$PATH GREETING=hello
CMD ["python", "app.py"]
"""
SYSTEM = "ARG BASE\nFROM ${BASE}\nCOPY site/ /usr/local/lib/python3.11/dist-packages/\n"


def install(project, wheel, folder="site"):
    subprocess.run(["python3", "-m", "zipfile", "-e", wheel, project.folder / folder], check=True)
