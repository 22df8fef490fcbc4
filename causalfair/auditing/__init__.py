"""The whole audit and its report."""
