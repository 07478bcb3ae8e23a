"""What differs between databases: connecting, locking and notification."""
