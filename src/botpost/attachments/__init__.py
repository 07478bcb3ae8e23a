"""Files on disk: the store's own directory, and the workspaces of bots. Nothing here decides."""
