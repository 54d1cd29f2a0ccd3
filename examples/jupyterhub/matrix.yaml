# A single-user image for JupyterHub. Notebook kernels get the GPU-or-CPU choice too.
images:
  - framework: tensorflow
    version: 2.12.0
    name: notebook
    archs: [T4]
    packages: [jupyterhub, jupyterlab]
    user: jovyan
    workdir: /home/jovyan
    command: [jupyterhub-singleuser, --ip=0.0.0.0]
    copy: {check_notebook.py: /opt/example/}
    tests:
      - python /opt/example/check_notebook.py
      - jupyterhub-singleuser --version
