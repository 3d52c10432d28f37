"""A saved run: its tree of steps, its calls, its conversations, and choosing among them."""
