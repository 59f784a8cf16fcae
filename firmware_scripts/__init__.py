"""What puts foveate on a board. Nothing is here yet: copy a bundle and install the base package."""
