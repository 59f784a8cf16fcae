"""Budgets, and the controller that holds them. Only `channel` touches the outside world."""
