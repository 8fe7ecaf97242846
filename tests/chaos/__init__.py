"""Seeded runs under real faults, judged by what the outside world saw. Run it with `make chaos`."""
