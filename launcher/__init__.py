"""Get GPUs and TPUs on Google Cloud, run a job on them, and leave nothing billing."""

__version__ = "0.1.0"
