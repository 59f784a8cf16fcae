"""Networks, data and training. Importing the package itself needs no torch."""
