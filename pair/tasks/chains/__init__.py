"""The built-in task: chains of arithmetic modulo 10, and a small model that half solves them."""
