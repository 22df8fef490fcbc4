"""What the report says to someone who will not run Python."""
