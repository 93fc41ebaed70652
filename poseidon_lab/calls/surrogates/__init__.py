"""The points that are explored in the place of calls that are too large, or too few, to be explored as they are.

`choosing.stand_in_for` is the way in. `sizes` makes a call's extents and counts smaller, `windows` cuts the data to
those sizes, and `searching` finds those at which the kernel still runs. `copies` perturbs a call that would otherwise
be the only point, and `rows` samples the columns of a pointwise kernel.
"""
