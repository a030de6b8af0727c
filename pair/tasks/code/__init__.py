"""Programming problems, and their grading in a sandbox."""
