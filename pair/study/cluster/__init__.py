"""Queues a study's jobs on Slurm, and follows them until they end."""
