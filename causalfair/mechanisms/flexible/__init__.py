"""Equations that check themselves.

A quick screen looks for what a family has missed. Only if it finds something is a flexible rival
fitted, on part of the rows, and that is taken only if it is clearly better on the others.
"""
