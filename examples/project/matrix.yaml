# A project as a team keeps it: its pyproject.toml, its own CUDA extension, and its start-up.
#   SHIFT_LICENCE=any-long-value imgbuild matrix build
images:
  - framework: torch
    version: 2.6.0
    name: project
    archs: [sm_50, sm_86]
    requirements: [pyproject.toml]
    packages: [.]
    workdir: /app
    copy: [serve.py, fetch_weights.py]
    secrets: [SHIFT_LICENCE]
    run: [python fetch_weights.py]
    user: app
    entrypoint: [python, serve.py]
    expose: [8000]
    healthcheck: python -c "import urllib.request as r; r.urlopen('http://localhost:8000')"
    tests: [python serve.py --once]
