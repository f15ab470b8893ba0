"""Work on a cluster that is up: log in, look at it, change its software."""
