"""The engine: it asks nodes for sums, and holds the rules on what those may reveal.

It needs NumPy and no torch, and knows nothing of models, fairness or any one task.
"""
