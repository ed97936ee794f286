"""The numeric cases as files of kernel calls, for a simulator that has no Python."""
