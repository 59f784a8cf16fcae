"""What the board reports of itself. A reading that fails is None, never zero."""
