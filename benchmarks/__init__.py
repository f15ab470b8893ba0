"""`make bench`. Every figure here is simulated."""
