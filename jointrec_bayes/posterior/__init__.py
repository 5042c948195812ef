"""The averaging layer: everything computed from parameter draws, in NumPy alone."""
