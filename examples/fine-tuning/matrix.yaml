# Fine-tuning with Hugging Face. bitsandbytes has a library for each CUDA, and torch's picks one.
images:
  - framework: torch
    version: 2.6.0
    name: fine-tuning
    archs: [T4, A100]
    packages: [transformers, peft, bitsandbytes]
    copy: {lora.py: /opt/example/}
    tests: [python /opt/example/lora.py]
