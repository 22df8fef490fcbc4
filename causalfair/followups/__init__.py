"""Further analyses of an audit. Each is a function of its question or of its result."""
