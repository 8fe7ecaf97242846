"""The client side of one run: starting, following and steering it."""
