"""The workbench's tabs. Each is a function from the state to HTML."""
