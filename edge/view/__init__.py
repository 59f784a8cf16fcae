"""The live view and the metrics, over HTTP. Everything is done on request, and nothing before."""
