"""Is the right answer within reach of the model's geometry?"""
