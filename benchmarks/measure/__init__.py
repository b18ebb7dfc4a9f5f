"""How a call is timed and counted, in which variants, and the targets that it is held to."""
