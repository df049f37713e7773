# python cli.py fit --config configs/cifar10.yaml
seed_everything: 0
data:
  class_path: datamodules.CIFAR10DataModule
  init_args:
    data_dir: data
    batch_size: 128
    val_split: 0.1
trainer:
  max_epochs: 5
