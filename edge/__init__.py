"""The device runtime: bundles, the step loop, cameras and budgets. It never imports torch."""
