# python cli.py fit --config configs/chat.yaml
# To tune a chat model on your own conversations, add:
#   --data.path chats.jsonl --data.seq_length 2048 --model.pretrained HuggingFaceTB/SmolLM2-135M-Instruct
seed_everything: 0
data:
  class_path: datamodules.ChatDataModule
  init_args:
    path: configs/chats.jsonl
    packing: true
    seq_length: 256
    batch_size: 2
trainer:
  max_epochs: 3
  log_every_n_steps: 5
