"""The search for algebraic rewrites: other ways to write an expression that lose fewer digits or cost less.

The entry point is `schedule.search_all`. It takes a `problem.Problem` for each output of a kernel, which is
an expression with the operands that it saw, and returns `problem.Outcome`s, which hold the rewrites.

The plan is Herbie's (Panchekha, Sanchez-Stern, Wilcox and Tatlock, "Automatically Improving Accuracy for
Floating Point Expressions", 2015): keep a set of rewrites measured on sampled points, derive new ones from the
best, and combine rewrites that do best on different inputs with branches. The modules fall into four groups.

    The loop           schedule, pieces, cache, search, population, generators
    Making rewrites    egraph and extraction (identities), cancellation, truncation (series),
                       scaling, compensation, log_domain, special (gamma and error functions),
                       branching and regimes
    Checking them      probes, counterexamples, finalists, short_forms, screening, validity
    Symbolic tools     rules, constants, peephole, powers, polynomials, ring, factoring, series, conditioning

The search is a heuristic, and so are most of its thresholds: each is named, with what it trades off. No
estimate decides what reaches the user, since every rewrite is measured against exact values.

Throughout this package, "the original" is the problem's expression as the kernel computes it.
"""
