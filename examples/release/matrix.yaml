# One release: GPU servers of both kinds under one tag, and a small CPU image under another.
#   export IMGBUILD_RELEASE=1.2.3; imgbuild matrix build && imgbuild matrix publish
repository: registry.example.com/team/asr
defaults:
  framework: torch
  version: latest
  requirements: [pyproject.toml] # or your uv.lock
  workdir: /app
  copy: [detect_speech.py]
  env: {ASR_VERSION: "{release}"}
  command: [python, detect_speech.py]
images:
  - name: asr
    archs: [T4, H100, GH200]
    platforms: [linux/amd64, linux/arm64]
    tags: ["{release}", "{major}.{minor}", latest]
    nightly_tags: [nightly]
  - name: asr-cpu
    archs: [cpu]
    tags: ["{release}-cpu", cpu]
