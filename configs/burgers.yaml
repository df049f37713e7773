# python cli.py fit --config configs/burgers.yaml
# The training of examples/burgers.py, with checkpoints and logs in place of its plot.
seed_everything: 0
data:
  class_path: datamodules.CombinedDataModule
  init_args:
    steps_per_epoch: 1000
    num_workers: 0
    modules:
      interior:
        class_path: datamodules.CollocationDataModule
        init_args:
          bounds: {x: [-1, 1], t: [0, 1]}
          method: sobol
          batch_size: 1024
      boundary:
        class_path: datamodules.CollocationDataModule
        init_args:
          sample_fn: examples.burgers.on_the_walls
          labels: {u: 0}
          batch_size: 64
      initial:
        class_path: datamodules.CollocationDataModule
        init_args:
          bounds: {x: [-1, 1], t: 0}
          method: sobol
          labels: {u: examples.burgers.initial_state}
          weights: {u: 10}
          batch_size: 128
model:
  class_path: examples.burgers.BurgersNetwork
trainer:
  max_steps: 6000
  gradient_clip_val: 1
