"""From dated exports to the `visits` and `events` tables."""
