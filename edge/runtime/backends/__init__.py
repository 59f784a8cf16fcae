"""The runtimes that execute a bundle's graphs, and the check that each must pass first."""
