# JAX allows any cuDNN 9 from 9.8 on, and the newest have dropped sm_61. The lock gets one for both.
images:
  - framework: jax
    version: 0.10.2
    archs: [sm_61, sm_120]
