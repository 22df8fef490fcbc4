"""How the models of each library take their columns, and what they return."""
