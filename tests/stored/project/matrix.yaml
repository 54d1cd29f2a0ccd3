# Schema 1 with a package that is compiled. Its lock keeps one pin of each layer.
schema: 1
images:
  - {framework: torch, version: 2.6.0, archs: [sm_86], packages: [causal-conv1d], conda: [jq]}
