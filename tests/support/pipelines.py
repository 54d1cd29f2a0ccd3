"""What a project's own pipeline does: commit, and build and push with buildx."""

import os
import subprocess

# A program that needs no Python. Its kernels are in a library beside it.
NATIVE = """ARG BASE
FROM ${BASE}
ARG CC=80
COPY kernels-${CC}.so /usr/local/lib/libkernels.so
"""


def git(folder, *arguments):
    identity = ["-c", "user.name=tests", "-c", "user.email=tests@example.com"]
    command = ["git", *identity, *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def commit(project, branch="main"):
    """Commit all of a project's files, and return the commit."""
    git(project.folder, "init", f"--initial-branch={branch}")
    git(project.folder, "add", "--all")
    git(project.folder, "commit", "--allow-empty", "--message=work")
    return git(project.folder, "rev-parse", "HEAD").strip()


def buildx(folder, *arguments, env=None):
    command = ["docker-buildx", *arguments]
    env = os.environ | (env or {})
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
