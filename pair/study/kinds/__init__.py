"""One module for each kind of job: its settings, inputs, resources, cache key and `run`."""
