"""Drawing for the terminal and the page."""
