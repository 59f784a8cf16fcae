"""Puts foveate on a board: over SSH, through Ansible, or in a root filesystem."""
