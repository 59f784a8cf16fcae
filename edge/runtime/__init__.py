"""A bundle, and the step loop that runs it on one picture."""
