"""Checking a fitted family, and the flexible equations that replace one that fails."""
