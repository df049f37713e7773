# python cli.py fit --config configs/aircraft.yaml
seed_everything: 0
data:
  class_path: datamodules.AircraftDataModule
  init_args:
    data_dir: data
    batch_size: 64
    color_jitter: 0.4
trainer:
  max_epochs: 30
