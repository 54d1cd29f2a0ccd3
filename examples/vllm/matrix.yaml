# vLLM pins its torch, so `latest` is the release that it asks for. Its wheel has no CPU back end:
# with no GPU it imports, and cannot support.
images:
  - framework: torch
    version: latest
    name: vllm
    archs: [T4, H100]
    packages: [vllm==0.28.0]
    command: [vllm, --help]
    tests:
      - python -c 'import vllm; assert vllm.SamplingParams(top_k=5).top_k == 5'
