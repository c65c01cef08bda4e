from . import random_labels as random_labels
