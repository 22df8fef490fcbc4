"""Reading a parametric equation: its coefficients, their errors and their scale."""
