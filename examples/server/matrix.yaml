# A server whose Dockerfile builds its web page in a stage of its own.
images:
  - name: server
    framework: onnxruntime
    version: 1.23.2
    archs: [T4, A100]
    requirements: [requirements.txt]
    dockerfile: Dockerfile
    target: runtime
    build_args: {TITLE: "Scores {release}"}
