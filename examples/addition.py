"""Multi-digit addition, with a flip for each digit of the sum. Run it with: python examples/addition.py"""

import numpy as np

from reachlens import studies, tasks


@tasks.define_sequences(vocabulary="0123456789+=")
def addition(rng, n, digits=3):
    """Two numbers and their sum, each written from its lowest digit on."""
    a, b = rng.integers(10**digits, size=(2, n, 1))
    places = 10 ** np.arange(digits + 1)
    plus, equals = np.full((n, 1), 10), np.full((n, 1), 11)
    rows = np.hstack([a // places[:-1] % 10, plus, b // places[:-1] % 10, equals, (a + b) // places % 10])
    targets = rows[:, 1:].copy()  # each position predicts the next token,
    targets[:, : -len(places)] = -100  # and only the digits of the sum are scored
    carry = (a % places[-2] + b % places[-2] >= places[-2])[:, 0]
    # The last digit is only a carry, so accuracy is read at the one before it.
    return tasks.Examples(tokens=rows[:, :-1], targets=targets, latents={"carry": carry}, readouts=3 * digits)


if __name__ == "__main__":
    train = {"steps": 1200, "batch_size": 64, "weight_decay": 0.1, "spacing": "even"}
    study = {"seeds": 3, "control_seeds": 1, "task": {"name": addition}, "model": {"d_model": 48}, "train": train}
    for finding in studies.run(study, "results/addition").findings:
        if finding["id"].startswith("answer/"):
            print(finding["claim"], finding["summary"])
