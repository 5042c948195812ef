"""NUTS: compiling, starting, running, and judging the run."""
