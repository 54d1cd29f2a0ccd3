# Builds on a hosted runner, tests on the GPUs of a Kubernetes cluster, and then moves the tags.
# Copy to .github/workflows/. Set the variables IMGBUILD_SOURCE (a git URL or a wheel, for pip) and
# REGISTRY_USERNAME, and the secrets REGISTRY_PASSWORD and KUBECONFIG (the text of a kubeconfig
# whose account has the role in kubernetes-role.yml).
name: images

on:
  push:
    branches: [main]

concurrency: images

permissions:
  contents: read

jobs:
  images:
    runs-on: ubuntu-latest
    env:
      IMGBUILD_SOURCE: ${{ vars.IMGBUILD_SOURCE }}
      IMGBUILD_REGISTRY_USERNAME: ${{ vars.REGISTRY_USERNAME }}
      IMGBUILD_REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
    steps:
      - uses: actions/checkout@v6
        with: {fetch-depth: 0, persist-credentials: false}
      - run: pipx install "$IMGBUILD_SOURCE"
      - run: imgbuild matrix build --locked --skip-published
      - name: Push the candidates
        run: imgbuild matrix publish --require-gpu
      - name: Test them on each kind of GPU
        env:
          KUBECONFIG: ${{ runner.temp }}/kubeconfig
          KUBECONFIG_TEXT: ${{ secrets.KUBECONFIG }}
        run: |
          printenv KUBECONFIG_TEXT > "$KUBECONFIG"
          imgbuild matrix test --candidate --on kubernetes --namespace gpu-ci
      - name: Move the tags
        run: imgbuild matrix publish --require-gpu
      - if: always()
        run: |
          imgbuild matrix report
          cat .imgbuild/report/summary.md >> "$GITHUB_STEP_SUMMARY"
