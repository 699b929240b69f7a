"""`tracejury gate`: offline runs, scored with the criteria of production, and a yes or no for CI."""
