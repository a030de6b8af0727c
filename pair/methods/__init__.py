"""One module per method. They import without torch, so that a config is checked quickly."""
