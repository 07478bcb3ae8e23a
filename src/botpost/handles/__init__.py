"""Authority is the handle you hold. Each handle names who is calling, and runs commands as them."""
