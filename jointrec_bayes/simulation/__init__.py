"""Simulated studies: planned ones, and replicates of a fitted one."""
