"""Files of traces or conversations, as the commands take them."""
