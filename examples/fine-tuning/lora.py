"""Trains LoRA adapters on a tiny random language model, and quantises a weight to four bits."""

import torch
from bitsandbytes.functional import dequantize_4bit, quantize_4bit
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=64, hidden_size=64, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2
)
model = get_peft_model(LlamaForCausalLM(config), LoraConfig(r=4)).to(device)
optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=0.01)
text = torch.arange(32, device=device)[None]
losses = []
for _ in range(10):
    loss = model(input_ids=text, labels=text).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss.item())
assert losses[-1] < losses[0], losses

weight = torch.randn(64, 64, device=device)
restored = dequantize_4bit(*quantize_4bit(weight, quant_type="nf4"))
assert (weight - restored).abs().mean() < 0.15
print(f"on {device}, the loss fell from {losses[0]:.2f} to {losses[-1]:.2f}")
