"""One module for each job: its transformation as a function of DataFrames, and its `run`."""
