"""From the user's tables to a checked cohort."""
