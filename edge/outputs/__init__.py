"""Where results and events go. None of them can make the loop wait, or grow without bound."""
