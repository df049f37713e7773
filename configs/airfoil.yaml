# python cli.py fit --config configs/airfoil.yaml
seed_everything: 0
data:
  class_path: datamodules.TableDataModule
  init_args:
    path: data/airfoil_self_noise.dat
    aliases:  # The file has no header.
      frequency: column0
      angle: column1
      chord: column2
      velocity: column3
      thickness: column4
      sound: column5
    labels: [sound]
    stratify_by: sound
    standardize: true
    batch_size: 64
    test_split: 0.2
trainer:
  max_epochs: 30
  log_every_n_steps: 10
