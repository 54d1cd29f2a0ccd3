ARG IMGBUILD_IMAGE
# This was FROM python:3.11-slim, with a `pip install` after it.
FROM ${IMGBUILD_IMAGE}
RUN useradd --uid 1000 --create-home worker
COPY entrypoint.sh /usr/local/bin/
COPY worker.py /app/
VOLUME /queue
STOPSIGNAL SIGINT
ENTRYPOINT ["entrypoint.sh"]
CMD ["python", "/app/worker.py"]
