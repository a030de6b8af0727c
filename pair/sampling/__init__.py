"""The sampler, through which a method spends compute."""
