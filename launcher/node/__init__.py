"""The agent that runs on each VM. Standard library only, Python 3.8 or later."""
