"""The task `table`: from a user's CSV file to examples."""
