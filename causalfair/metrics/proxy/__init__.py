"""How well the group can be predicted from other columns, or from a score."""
