"""A strict stand-in for Google Cloud, on loopback."""
