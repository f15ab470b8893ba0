"""Programs that run inside a simulated VM. Standard library only, run as scripts."""
