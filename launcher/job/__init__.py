"""Start a job on the nodes, follow it, and judge it."""
