"""What a structure holds still, as the host sees it."""
