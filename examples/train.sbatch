#!/usr/bin/env bash
# Train on two nodes with four GPUs each, and go on from the next batch whenever the time runs out.
#
#   python cli.py prepare --data CIFAR10DataModule      # Once, where there is a network.
#   sbatch examples/train.sbatch --data CIFAR10DataModule --data.global_batch_size 512 --trainer.max_epochs 100
#
# Options before the script's name, such as --nodes=4, overrule the lines below.

#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# On this signal, 90 seconds before the limit, Lightning saves a checkpoint and puts the job back in the queue.
#SBATCH --signal=USR1@90

# Lightning resumes from any such checkpoint in the root folder, so each job has its own. A requeued job keeps its id.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" python cli.py fit \
  --trainer.num_nodes "$SLURM_JOB_NUM_NODES" \
  --trainer.devices "$SLURM_NTASKS_PER_NODE" \
  --trainer.default_root_dir "runs/$SLURM_JOB_ID" \
  "$@"
