"""Carrying an intervention through steps, with each row's own noise."""
