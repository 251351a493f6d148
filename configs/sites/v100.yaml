# A cluster with V100s. Copy it, put in your cluster's names (sinfo, module avail), and check it with
#   slurmbench doctor --site v100.yaml --self-test
slurm:
  partition: gpu
  gres: gpu:V100:1
  # account: my_account
  # CUDA 13 cannot build for a V100, and CUDA 12.2 takes gcc 12 at most.
  modules: [python/3.10.2, cuda/12.2.0, gcc/11.2.0]
  # setup: [source ~/env/bin/activate]
  # container: cuda12.sif    # in place of the CUDA and gcc modules
