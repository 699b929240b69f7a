"""`tracejury simulate` plays scenarios against an agent, and writes the runs that `gate` reads."""
