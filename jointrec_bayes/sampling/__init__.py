"""NUTS: starting, running, and judging the run."""
