"""Whether to believe a model and its fit."""
