"""How results read in words, for the terminal and for every format."""
