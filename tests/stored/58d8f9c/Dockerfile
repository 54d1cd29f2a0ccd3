FROM scratch
COPY edition /
