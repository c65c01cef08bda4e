"""Recognising that memory ran out. Each library says so in its own way."""

import re

ADVICE = "lower --jobs, --stack, train.batch_size or the model's size"
SIGNS = re.compile(
    r"(can't|cannot|unable to) allocate|not enough memory|out of memory|bad_alloc"
    r"|failed to map segment|can't start new thread|failed to launch worker thread",
    re.IGNORECASE,
)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or SIGNS.search(str(error)):
        return True
    return error.__cause__ is not None and is_out_of_memory(error.__cause__)
