# python cli.py fit --config configs/cifar100.yaml
seed_everything: 0
data:
  class_path: datamodules.CIFAR100DataModule
  init_args:
    data_dir: data
    batch_size: 128
    policy: autoaugment_cifar10
    cutout: 16
trainer:
  max_epochs: 20
