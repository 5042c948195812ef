"""The simulation studies and reference fits behind docs/validation.md."""
