"""Environments: plan, review, apply exactly that, and watch for drift."""
