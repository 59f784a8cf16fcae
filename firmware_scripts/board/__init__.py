"""What runs on the board, on the system's Python and with no other package."""
