ARG IMGBUILD_IMAGE

FROM node:22-slim AS web
ARG TITLE=Scores
WORKDIR /web
COPY web/ .
RUN node build.js "$TITLE"

# This was FROM nvidia/cuda:12.4.1-cudnn-runtime-ubuntu22.04, with Python and pip's lines after it.
FROM ${IMGBUILD_IMAGE} AS runtime
WORKDIR /app
COPY *.py ./
COPY --from=web /web/dist static
USER nobody
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=30s \
    CMD python -c "import urllib.request as r; r.urlopen('http://localhost:8000/static/index.html')"
ENTRYPOINT ["gunicorn", "app:app"]
CMD ["--bind=0.0.0.0:8000"]
