# python cli.py fit --config configs/burgers_grid.yaml
seed_everything: 0
data:
  class_path: datamodules.ArrayDataModule
  init_args:
    path: data/burgers_shock.mat
    inputs: [x, t]
    labels: [u]
    aliases: {u: usol}
    grid: true
    transforms:
      - class_path: datamodules.science.transforms.Translate
        init_args: {offset: {t: -0.5}}
      - class_path: datamodules.science.transforms.Scale
        init_args: {scale: {x: 4, t: 4}}
    batch_size: 256
    test_split: 0.1
trainer:
  max_epochs: 10
  log_every_n_steps: 10
