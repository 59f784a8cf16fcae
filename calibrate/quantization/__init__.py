"""Lower precision for each step's graph, and the checks that decide where it may stay."""
