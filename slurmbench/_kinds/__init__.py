"""One module for each kind of variant: its keys, what it freezes, how it builds and how it is called."""
