# python cli.py fit --config configs/imagenet.yaml
seed_everything: 0
data:
  class_path: datamodules.ImageNetDataModule
  init_args:
    data_dir: data
    global_batch_size: 256
    policy: randaugment
    random_erasing: 0.25
    mixup_alpha: 0.8
    cutmix_alpha: 1.0
    label_smoothing: 0.1
trainer:
  max_epochs: 90
