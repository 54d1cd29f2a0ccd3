# Copy to .gitlab-ci.yml and add a schedule. Set the variable IMGBUILD_SOURCE (a git URL or a
# wheel, for pip). The matrix's `repository` is this project's container registry.
stages: [lock, images]

lock:
  stage: lock
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - pip install "$IMGBUILD_SOURCE"
    # Status 1 is one cell's failure. Its own job reports that, and the others go on.
    - imgbuild matrix lock --upgrade || [ $? = 1 ]
    - export CELLS=$(imgbuild matrix list --json | python -c 'import json, sys; print(json.dumps([c["id"] for c in json.load(sys.stdin)["cells"]]))')
    # GitLab makes a job for each cell only in a generated child pipeline. Artifacts are unpacked
    # into the checkout, so its file goes in .imgbuild, from which `copy` takes nothing.
    - |
      cat > .imgbuild/cells.yml <<'END'
      workflow:
        rules: [{when: always}]
      stages: [build, report]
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
        needs: [{pipeline: $PARENT_PIPELINE_ID, job: lock}]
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
        cache: {key: $CELL, paths: [.imgbuild/cache]}
        script:
          - imgbuild matrix build --only "$CELL" --locked --skip-published
          - imgbuild matrix publish --only "$CELL"
        artifacts: {when: always, paths: [.imgbuild/cells, .imgbuild/logs, "images/$CELL/**/lock.json"]}
      END
      echo "  parallel: {matrix: [{CELL: $CELLS}]}" >> .imgbuild/cells.yml
  artifacts:
    # GitLab reads a child pipeline only from an archive of 5 MB at most.
    paths: ["images/**/lock.json", .imgbuild/cells.yml]

images:
  stage: images
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  variables:
    PARENT_PIPELINE_ID: $CI_PIPELINE_ID
  trigger:
    include: [{artifact: .imgbuild/cells.yml, job: lock}]
    strategy: depend
