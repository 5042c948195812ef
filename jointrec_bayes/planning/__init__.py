"""Simulation studies: simulate, fit and summarise, over replicates and scenarios."""
