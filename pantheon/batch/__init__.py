"""Running an agent over many prompts, in one process or on a Dask cluster."""

from pantheon.batch.driver import run_batch
from pantheon.batch.results import read_results
from pantheon.batch.runner import task_workspace
from pantheon.batch.summary import Summary

__all__ = ["Summary", "read_results", "run_batch", "task_workspace"]
