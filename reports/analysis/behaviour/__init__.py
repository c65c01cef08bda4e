"""What the data and the model's outputs show, without a look inside."""
