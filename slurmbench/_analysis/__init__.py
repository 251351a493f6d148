"""What the results mean. Apart from `load`, these are pure functions of DataFrames."""
