"""The audit as a page, for someone who does not run Python."""
