"""Budgets, and the controller that holds them."""
