# python cli.py fit --config configs/t5.yaml
# For your own text, add: --data.corpora '[my/text]' --data.num_samples null
seed_everything: 0
data:
  class_path: datamodules.T5DataModule
  init_args:
    corpora: [configs/sample.txt]
    splits: [8, 1, 1]
    num_samples: [640, null, null]
    seq_length: 128
    batch_size: 32
trainer:
  max_epochs: 3
  log_every_n_steps: 10
