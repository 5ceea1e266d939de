"""Rankings from votes between two contestants."""
