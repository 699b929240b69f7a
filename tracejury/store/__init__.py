"""All our SQL is here, in a file for each subject, and what leaves this package is typed rows."""
