# snakemake --profile slurm --configfile config/qwen3-pilot.yaml
# GPUs, memory and time come from the study. docs/clusters.md explains the rest.
executor: slurm

# Your account and partition. Left out, they are the cluster's defaults.
# default-resources:
#   slurm_account: my_account
#   slurm_partition: my_partition

# Jobs in the queue at once, and cores on this machine for fetching models and problems.
# Under a lower submit limit, the other jobs wait their turn.
jobs: 50
local-cores: 2

# A job uses a retry to carry on after a time limit or a lost node. A fault gets none.
retries: 10
keep-going: true
rerun-triggers: [mtime]
latency-wait: 60

# One call of squeue follows all the jobs.
seconds-between-status-checks: 30
