"""Starting a traced program, and the process that delivers its spans."""
