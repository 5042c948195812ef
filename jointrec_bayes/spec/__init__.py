"""What the user wrote: formulas, parts and priors. Nothing here sees data."""
