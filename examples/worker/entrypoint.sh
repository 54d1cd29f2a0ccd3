#!/bin/sh
set -e
chown worker /queue
export HOME=/home/worker
exec setpriv --reuid=worker --regid=worker --init-groups "$@"
