"""The workbench's tabs. Each module has a function `draw`, from the state and the pick's panels to HTML."""
