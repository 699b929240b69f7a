"""`tracejury demo`: a built-in shop agent with a bad canary, and the whole job run on it."""
