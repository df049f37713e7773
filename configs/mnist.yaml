# python cli.py fit --config configs/mnist.yaml
seed_everything: 0
data:
  class_path: datamodules.MNISTDataModule
  init_args:
    data_dir: data
    batch_size: 128
trainer:
  max_epochs: 5
