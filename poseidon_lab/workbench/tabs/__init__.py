"""The workbench's tabs, one to a module.

Each has a function `draw`, which takes the state and the pick's panels and returns HTML. A new tab is listed in
`state.TABS`, with the fields that it lets the user set, and in `page._DRAW_TAB`.
"""
