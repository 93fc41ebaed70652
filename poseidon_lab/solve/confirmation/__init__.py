"""Confirms a choice: measures its mean error on millions of points, and attacks it for its worst one.

The entry point is `confirmer.Confirmer.confirmed`, which also decides how much work a kernel gets. `population`
draws the points and gives each a quick reference value in double-double arithmetic. `estimate` finds a choice's
mean error over them, and corrects it with exact values at a few thousand. `attack` searches for the worst input.
"""
