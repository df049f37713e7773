# python cli.py fit --config configs/audio.yaml
# data/ has a folder of clips for each class. For a table of files and labels, add: --data.path train.csv
seed_everything: 0
data:
  class_path: datamodules.AudioDataModule
  init_args:
    data_dir: data
trainer:
  max_epochs: 10
  log_every_n_steps: 1
