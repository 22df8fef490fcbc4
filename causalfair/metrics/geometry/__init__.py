"""Distances between people, and their nearest neighbours."""
