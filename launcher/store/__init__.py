"""What the bucket remembers: records, leases and the history of stockouts."""
