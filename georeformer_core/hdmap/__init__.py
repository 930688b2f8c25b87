"""Vector maps: their readers, and the labels that a map gives for a pose."""
