"""`dpverify price`: the poster's two tables, and their successors, measured."""
