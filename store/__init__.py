"""Schema, transactions, and the commands: the only code that writes."""
