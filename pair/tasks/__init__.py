"""Problems, loaders and graders."""
