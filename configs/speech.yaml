# python cli.py fit --config configs/speech.yaml --data.path manifest.jsonl
# To fine-tune, add: --model.pretrained openai/whisper-tiny --data.language en
seed_everything: 0
data:
  class_path: datamodules.SpeechDataModule
  init_args:
    path: data/manifest.jsonl
trainer:
  max_epochs: 10
  log_every_n_steps: 5
