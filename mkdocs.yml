site_name: imgbuild
repo_url: !ENV [REPOSITORY_URL]
site_dir: dist/site
theme: readthedocs
strict: true
hooks: [scripts/site_links.py]
exclude_docs: reference/keys.yaml
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
nav:
  - index.md
  - tutorial.md
  - Guides:
      - guides/add-your-code.md
      - guides/keep-your-dockerfile.md
      - guides/existing-pipeline.md
      - guides/publish-from-ci.md
      - guides/version-and-roll-back.md
      - guides/test-on-gpus.md
      - guides/cpu-and-arm.md
      - guides/run-an-image.md
      - guides/diagnose-an-error.md
  - Concepts:
      - concepts/verdicts.md
      - concepts/features.md
      - concepts/passed.md
      - concepts/lockfiles.md
      - concepts/tags.md
  - Reference:
      - reference/matrix.md
      - reference/commands.md
      - reference/output.md
      - reference/causes.md
      - reference/dependencies.md
      - reference/registries.md
      - reference/frameworks.md
      - reference/limits.md
  - The project: [upgrading.md, performance.md, architecture.md]
