"""The notebook widget. An action makes a new `State`, and the whole page is drawn from that."""
