"""`tracejury gate` scores offline runs with the criteria of production, and gives CI a yes or no."""
