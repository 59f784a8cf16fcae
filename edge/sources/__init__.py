"""Where frames come from. Every source gives upright RGB, and its newest frame."""
