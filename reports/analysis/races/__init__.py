"""When does the model flip, and does a signal come first?"""
