# yaml-language-server: $schema=matrix.schema.json
schema: 1
repository: imgbuild

defaults:
  archs: [sm_50, sm_86]

images:
  - framework: tensorflow
    version: 2.15.1
  - framework: torch
    version: 2.6.0
