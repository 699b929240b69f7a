"""Assembly: spans are gathered into turns, and turns into the conversation of a session."""
