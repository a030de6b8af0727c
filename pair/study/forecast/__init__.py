"""What a study will cost and what it can detect. Needs no GPU or torch."""
