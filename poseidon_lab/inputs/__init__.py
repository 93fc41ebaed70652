"""What a kernel is called with: distributions, the user's data, and the points that are drawn from them.

The entry point is `domain.bind`, which matches the user's inputs to a kernel's parameters and returns a `Domain`
that points are drawn from. An input is a distribution (`distributions`) or data. Data may come from a DataFrame
or a file (`tables`); CSV files as spreadsheets save them have a reader of their own (`delimited`). `edges` makes
the unusual points of a domain that a random sample would miss.
"""
