"""The Python half of `pirun eval` and `pirun verify --dataset`. It is private to the program, which starts `command`."""
