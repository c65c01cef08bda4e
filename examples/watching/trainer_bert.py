"""Watch Hugging Face's Trainer teach a small BERT whether a list's first symbol comes again.

It needs reachlens[trainer], and downloads nothing.

python examples/watching/trainer_bert.py [--seeds 3] [--steps 100] [--out results/bert]
"""

import argparse
import tempfile

import torch
import transformers

from reachlens import studies, tasks

SYMBOLS, LONGEST, PADDING = 6, 7, 0
SITES = ["bert.embeddings", "bert.encoder.layer.0", "bert.encoder.layer.1"]


def lists(n):
    """Different lists of 4 to 7 symbols, padded, in a random order."""
    mask = torch.arange(LONGEST) < torch.randint(4, LONGEST + 1, (n, 1))
    ids = torch.randint(1, SYMBOLS + 1, (n, LONGEST)).masked_fill(~mask, PADDING).unique(dim=0)
    return ids[torch.randperm(len(ids))]


def examples(ids):
    """BERT answers at the first position, so the probes read there too."""
    inputs = {"input_ids": ids, "attention_mask": (ids != PADDING).long()}
    return tasks.Examples(inputs, (ids[:, 1:] == ids[:, :1]).any(1).long(), readouts=torch.zeros_like(ids[:, 0]))


def bert():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, "initializer_range": 0.1}
    config = transformers.BertConfig(vocab_size=SYMBOLS + 1, max_position_embeddings=LONGEST, **sizes)
    return transformers.BertForSequenceClassification(config)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--out", default="results/bert")
    arguments = parser.parse_args()

    transformers.set_seed(0)
    ids = lists(3000)
    train, heldout = examples(ids[500:]), examples(ids[:500])
    task = tasks.from_tensors(train, heldout)
    rows = torch.utils.data.StackDataset(**train.tokens, labels=train.targets)
    recipe = {"learning_rate": 3e-3, "lr_scheduler_type": "constant", "per_device_train_batch_size": 64}
    for seed in range(arguments.seeds):
        callback = studies.trainer_callback(task, arguments.out, every=2, sites=SITES)
        with tempfile.TemporaryDirectory() as scratch:
            training = transformers.TrainingArguments(scratch, max_steps=arguments.steps, seed=seed, **recipe)
            transformers.Trainer(model_init=bert, args=training, train_dataset=rows, callbacks=[callback]).train()
    print(studies.report(arguments.out).report_path)
