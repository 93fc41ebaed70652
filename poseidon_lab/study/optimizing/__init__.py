"""`lab.optimize`: a function that records its calls, explores once, and then runs as its drop-in.

The entry point is `decorator.optimize`. A *kind* of call is all the calls that one kernel serves: those with the same
fixed values, ranks and dtypes, under the same globals. Each kind is recorded, explored and cached by itself.

    decorator    the object that takes the function's place, and what happens in one call
    optimizer    the kinds of one function, and when each is explored
    kinds        one kind: its kernel, its key, its recorded calls and its drop-in
    search       the exploration, and the verdict on whether its pick replaces the original
    cache        the verdicts and studies on disk, and the lock that lets one process search
    settings     the decorator's keywords
    messages     what the user is told
"""
