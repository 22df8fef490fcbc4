"""Telling what the group does from what fitting error does."""
