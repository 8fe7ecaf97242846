"""One module for each group of commands. Slow imports are inside the functions, so that --help is fast."""
