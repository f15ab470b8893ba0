"""Where machines may be had, and the search that buys them."""
