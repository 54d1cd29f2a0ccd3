# This folder holds files as schema 1 stored them. They must stay unchanged, and keep opening.
schema: 1
images:
  - {framework: torch, version: 2.6.0, archs: [sm_50, sm_86]}
