# TensorFlow's C API. In an image built FROM this one:
#   cc main.c $(pkg-config --cflags --libs tensorflow)
images:
  - framework: libtensorflow
    version: 2.15.1
    archs: [GTX 960M, RTX 3090]
