"""Each format of file that a run can be read from, as steps."""
