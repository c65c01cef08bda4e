"""Which variables lie along linear directions of the activations?"""
