"""What a fit learns of a table beyond its graph: derived columns, ties and idle parents."""
