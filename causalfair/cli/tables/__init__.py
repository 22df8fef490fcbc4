"""A user's file as a table: its rows, its header and the values in its cells."""
