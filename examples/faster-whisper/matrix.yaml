# No framework: the lock adds the CUDA libraries that CTranslate2 opens, and no others.
images:
  - framework: cuda
    version: 12.8
    name: whisper
    archs: [T4, A100]
    packages: [faster-whisper, ctranslate2]
    copy: {listen.py: /opt/example/}
    tests: [python /opt/example/listen.py]
