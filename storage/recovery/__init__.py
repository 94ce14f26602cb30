"""Loading a log from its files after a stop or a crash, and dealing with damaged files."""
