"""Guards that hold today's code to what has been released. The folder `format1` has the data of 0.1.0."""
