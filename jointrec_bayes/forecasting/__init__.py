"""What happens next: to each subject after a landmark, and to the population."""
