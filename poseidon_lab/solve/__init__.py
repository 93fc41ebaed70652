"""From candidates to a frontier, and from targets to one pick. Nothing here knows a kind of change by name.

A `model.Model` predicts what picks cost and lose, and shortlists those worth running. `measured_model` is the
lab's own. `trials.try_shortlist`, the entry point, runs the shortlist on the scoring sample through `runs.Runs`.
`ranking` orders what was tried and finds the frontier, and `picking` chooses from it, with `confirmation` to
check the choice on many more points. `findings.Findings` is the value that holds the outcome.
"""
