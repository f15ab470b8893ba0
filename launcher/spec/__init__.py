"""Text in, a frozen and validated request out. No network."""
