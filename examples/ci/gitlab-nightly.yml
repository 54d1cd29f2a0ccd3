# Copy to .gitlab-ci.yml and add a schedule. Set the variable IMGBUILD_SOURCE (a git URL or a
# wheel, for pip). The matrix's `repository` is this project's container registry.
stages: [cells, images]

cells:
  stage: cells
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - pip install "$IMGBUILD_SOURCE"
    - mkdir -p .imgbuild
    - export CELLS=$(imgbuild matrix list --json | python -c 'import json, sys; print(json.dumps([c["id"] for c in json.load(sys.stdin)["cells"]]))')
    # GitLab makes a job for each cell only in a generated child pipeline. Artifacts are unpacked
    # into the checkout, so its file goes in .imgbuild, from which `copy` takes nothing.
    - |
      cat > .imgbuild/cells.yml <<'END'
      workflow:
        rules: [{when: always}]
      stages: [build, report]
      variables: {GIT_DEPTH: "0"} # a version may come from git's tags
      default:
        image: python:3.12
        before_script: ['pip install "$IMGBUILD_SOURCE"']
      report:
        stage: report
        when: always
        script:
          - imgbuild matrix report
        artifacts: {paths: [.imgbuild/report], reports: {junit: .imgbuild/report/junit.xml}}
      build:
        stage: build
        # Without buildx, imgbuild takes the classic builder, which refuses `RUN --mount`.
        image: python:3.12-trixie
        before_script:
          - apt-get update -qq && apt-get install -y -qq docker-cli docker-buildx
          - pip install "$IMGBUILD_SOURCE"
        services: [{name: "docker:28-dind", alias: docker}]
        variables:
          IMGBUILD_CACHE: $CI_PROJECT_DIR/.imgbuild/cache
          DOCKER_HOST: tcp://docker:2376
          DOCKER_TLS_CERTDIR: /certs
          DOCKER_TLS_VERIFY: "1"
          DOCKER_CERT_PATH: /certs/client
          IMGBUILD_REGISTRY: $CI_REGISTRY
          IMGBUILD_REGISTRY_USERNAME: $CI_REGISTRY_USER
          IMGBUILD_REGISTRY_PASSWORD: $CI_REGISTRY_PASSWORD
        cache:
          - {key: $CELL, paths: [.imgbuild/cache]}
          # Last night's lock, with what it holds back. One that you commit takes its place.
          - key: {prefix: $CELL, files: ["images/**/lock.json"]}
            paths: ["images/$CELL/**/lock.json"]
        script:
          - imgbuild matrix build --only "$CELL" --upgrade --skip-published
          - imgbuild matrix publish --only "$CELL"
        artifacts: {when: always, paths: [.imgbuild/cells, .imgbuild/logs, "images/$CELL/**/lock.json"]}
      END
      echo "  parallel: {matrix: [{CELL: $CELLS}]}" >> .imgbuild/cells.yml
  artifacts:
    paths: [.imgbuild/cells.yml]

images:
  stage: images
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  trigger:
    include: [{artifact: .imgbuild/cells.yml, job: cells}]
    strategy: depend
