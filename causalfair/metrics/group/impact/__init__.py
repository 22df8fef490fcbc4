"""The adverse-impact table, and what it says in words."""
