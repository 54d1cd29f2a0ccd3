repository: 127.0.0.1:5999/ml
images:
  - name: app
    dockerfile: Dockerfile
    archs: [cpu]
    tags: ["{release}", "{major}.{minor}", "{major}", latest]
    nightly_tags: [nightly]
