"""What the searches share. Tuning, mixed precision and arenas each supply their choices, costs and budgets."""
