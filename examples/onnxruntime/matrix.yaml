images:
  - framework: onnxruntime
    version: 1.23.2
    archs: [T4, H100]
