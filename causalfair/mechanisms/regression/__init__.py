"""The terms of an equation, and the two ways to fit them: by likelihood, and by smoothing."""
