service: service.conceptlens.server.bento.service:ConceptLens
description: "file: README.md"
# Only what is listed here is packed.
include:
  - /service/conceptlens/**/*.py
  - /service/conceptlens/server/page/**
  - /exported/*/*.onnx
  - /exported/*/training.safetensors
  - /exported/*/manifest.json
  - /exported/*/annotations.json
  - /exported/*/README.md
  - /exported/*/pictures/*.jpg
  - /exported/*/examples/c*.png
  - /LICENSE
  - /NOTICE
python:
  requirements_txt: requirements.txt
  lock_packages: false # a lock file would record the builder's package index
docker:
  system_packages: [fonts-dejavu-core, fonts-wqy-microhei] # for names on sheets
envs:
  - name: BENTOML_DO_NOT_TRACK
    value: "true"
  # For the container that `bentoml containerize` makes. Elsewhere the service stays on loopback.
  - name: LD_LIBRARY_PATH # Google Kubernetes Engine mounts the GPU's driver there
    value: /usr/local/nvidia/lib64
  - name: BENTOML_HOST
    value: 0.0.0.0
