"""The Python half of `pirun eval` and `pirun verify --dataset`. It is private: the program starts `command`."""
