"""`compliance fix`: repairs, and the runs that verify them."""
