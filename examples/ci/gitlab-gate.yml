# Adds imgbuild to a pipeline that already builds and pushes an image. Set the variable
# IMGBUILD_SOURCE (a git URL or a wheel, for pip). The matrix is:
#
#   repository: registry.example.com/team/asr
#   images:
#     - {name: server, image: "{env:CI_REGISTRY_IMAGE}:ci-{commit:40}", archs: [T4, A100]}
stages: [build, gate]

default:
  services: [{name: "docker:28-dind", alias: docker}]

variables:
  DOCKER_HOST: tcp://docker:2376
  DOCKER_TLS_CERTDIR: /certs
  DOCKER_TLS_VERIFY: "1"
  DOCKER_CERT_PATH: /certs/client

build:
  stage: build
  image: docker:28
  before_script:
    - echo "$CI_REGISTRY_PASSWORD" | docker login "$CI_REGISTRY" --username "$CI_REGISTRY_USER" --password-stdin
  script:
    - docker buildx build --push --tag "$CI_REGISTRY_IMAGE:ci-$CI_COMMIT_SHA" .

gate:
  stage: gate
  image: python:3.12
  variables:
    IMGBUILD_REGISTRY: $CI_REGISTRY
    IMGBUILD_REGISTRY_USERNAME: $CI_REGISTRY_USER
    IMGBUILD_REGISTRY_PASSWORD: $CI_REGISTRY_PASSWORD
  script:
    - pip install "$IMGBUILD_SOURCE"
    - imgbuild matrix build
    - imgbuild matrix publish
  after_script:
    - imgbuild matrix report
  artifacts:
    when: always
    paths: [.imgbuild/report]
    reports: {junit: .imgbuild/report/junit.xml}
