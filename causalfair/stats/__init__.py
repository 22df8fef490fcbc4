"""Statistics on plain arrays, which know nothing of models or graphs."""
