# A project as 54e0bfd locked, built and sealed it.
schema: 1
images:
  - framework: cuda
    version: "12.4"
    name: app
    archs: [T4, A100]
    driver: 535
    requirements: [pyproject.toml, requirements.txt]
    extras: [web]
    packages: [./lib]
    without: [attrs]
    optional: [mdurl]
    build_env: {MAX_JOBS: 1}
    env: {MODE: serve}
    labels: {team: speech}
    workdir: /app
    copy: [serve.py]
    run: [touch ready]
    user: app
    entrypoint: [python, serve.py]
    command: [--port, 8000]
    expose: [8000]
    volumes: [/data]
    healthcheck: test -e ready
    tests: [python -c "import six"]
