"""Tables as people save them, read into `Data`. What could be read in two ways is refused, not guessed."""
