"""`tracejury demo` runs the whole job on a built-in shop agent with a bad canary."""
