"""References and conditions: parsing them, and reading their values."""
