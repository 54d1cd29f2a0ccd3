# Old TensorFlow releases, each with the CUDA 10 that it was built for.
defaults:
  framework: tensorflow
  copy: {lstm_h5.py: /opt/example/}
  tests: [python /opt/example/lstm_h5.py]

images:
  - {version: 2.0.0, archs: [RTX 2070]}
  # A GTX 960M has no kernels in either. 2.2.0 has PTX that its driver can compile; 2.3.0 has not.
  - {version: 2.2.0, archs: [GTX 960M], allow_jit: true}
  - {version: 2.3.0, archs: [sm_70]}
