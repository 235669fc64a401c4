"""Statistics. A mechanism is only something to sample or to play a tape to."""
