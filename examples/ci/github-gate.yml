# Adds imgbuild to a workflow that already builds and pushes an image. Copy to .github/workflows/,
# and put the repository that you install imgbuild from in place of OWNER/imgbuild. The matrix is:
#
#   repository: ghcr.io/team/asr
#   images:
#     - {name: server, image: "ghcr.io/team/asr:ci-{commit:40}", archs: [T4, A100], tags: ["sha-{commit:7}"]}
name: image

on:
  push:
    branches: [main]

permissions:
  contents: read
  packages: write

jobs:
  image:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - uses: docker/login-action@v4
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ secrets.GITHUB_TOKEN }}
      - uses: docker/build-push-action@v7
        with:
          context: .
          push: true
          tags: ghcr.io/${{ github.repository }}:ci-${{ github.sha }}
      # The gate. The tags of the matrix move only if the image passes.
      - uses: OWNER/imgbuild@main
      # Optional: look up the image's packages in a database of advisories.
      - uses: anchore/scan-action@v7
        with:
          sbom: .imgbuild/report/server.cdx.json
          severity-cutoff: critical
