"""Reading text and arrays from files that a user gives."""
