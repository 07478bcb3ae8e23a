"""The rules, as data. Start at README.md in this folder."""
