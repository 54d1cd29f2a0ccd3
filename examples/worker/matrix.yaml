# A worker whose own entrypoint starts as root, prepares its folder, and then drops to its user.
images:
  - name: worker
    framework: cuda
    version: "12.4"
    archs: [T4]
    packages: [ctranslate2==4.7.1]
    dockerfile: Dockerfile
