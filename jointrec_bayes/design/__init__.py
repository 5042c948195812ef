"""From a specification and a cohort to arrays: designs, time nodes and scaled priors."""
