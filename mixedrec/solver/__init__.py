"""Arrays in, frozen estimates out. Start reading at `fit`, `criterion` and `system`."""
