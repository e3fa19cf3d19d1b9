"""This folder is put on the target's PYTHONPATH, so it holds nothing else."""
