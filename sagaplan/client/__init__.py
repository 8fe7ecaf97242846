"""The client side of one run: starting it, following it and sending it signals."""
