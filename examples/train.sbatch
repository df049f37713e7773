#!/usr/bin/env bash
# Train on two nodes with four GPUs each, and go on from the last checkpoint whenever the job is requeued.
#
#   python cli.py prepare --data CIFAR10DataModule      # Once, where there is a network.
#   sbatch examples/train.sbatch --data CIFAR10DataModule --data.global_batch_size 512 --trainer.max_epochs 100
#
# Submit it from the clone, with the environment active. All after its name goes to `fit`, such as --model or --config.
# Options before the script's name, such as --nodes=4, overrule the lines below.

#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@60

# The signal comes a minute before the limit, to this script alone: Lightning's own handler can hang on several ranks.
trap 'scontrol requeue "$SLURM_JOB_ID"' USR1

run=runs/$SLURM_JOB_ID  # A requeued job keeps its id.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" python cli.py fit \
  --trainer.num_nodes "$SLURM_JOB_NUM_NODES" \
  --trainer.devices "$SLURM_NTASKS_PER_NODE" \
  --trainer.default_root_dir "$run" \
  --trainer.callbacks+ ModelCheckpoint \
  --trainer.callbacks.dirpath "$run" \
  --trainer.callbacks.every_n_train_steps "${SAVE_EVERY:-500}" \
  --trainer.callbacks.save_last true \
  --ckpt_path last \
  "$@" &
wait $!  # Unlike a command in the foreground, this lets the trap run at once.
