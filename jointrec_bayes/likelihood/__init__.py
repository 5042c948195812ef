"""The model's mathematics, written once to run on NumPy arrays and on PyTensor variables."""
