# TensorFlow.js on Node 20. Here `packages` are npm packages.
images:
  - framework: tfjs-node
    version: 4.22.0
    archs: [RTX 2070]
    packages: [express@4]
    tests:
      - node -e "require('express'); require('@tensorflow/tfjs-node-gpu')"
      - test "$TF_FORCE_GPU_ALLOW_GROWTH" = true
      - test -z "$(command -v cc gcc g++ make)"
