"""The built-in task with a tool: the steps of a chain are looked up, one in each turn."""
