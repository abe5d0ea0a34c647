# DPO with Axolotl, on the paths that `policy.trainer` provides.
base_model: input/base
output_dir: output
chat_template: tokenizer_default  # Headwater judges and serves with the base model's template

rl: dpo
datasets:
  - path: input/pairs.jsonl
    ds_type: json
    type: chat_template.default
    field_messages: prompt
    field_chosen: chosen
    field_rejected: rejected

adapter: lora
lora_r: 8
lora_alpha: 16
lora_dropout: 0.0
lora_target_linear: true

sequence_len: 1024
num_epochs: 1
micro_batch_size: 4
gradient_accumulation_steps: 1
learning_rate: 0.0002
optimizer: adamw_torch
save_strategy: "no"
bf16: false  # so that it also runs on a CPU. On a GPU, use `auto`
