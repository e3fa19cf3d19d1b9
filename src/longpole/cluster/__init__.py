"""Analysing a job that is too large for one process, a share at a time, on Dask or here."""
