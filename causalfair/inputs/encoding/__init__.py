"""Tables as numeric matrices, and back."""
