slurm:
  partition: gpu
  gres: gpu:1  # or one model, as in gpu:A100:1
  time: 10  # minutes
  max_jobs: 1
  # account: my_account
  # modules: [cuda/12.2.0, gcc/11.2.0]
