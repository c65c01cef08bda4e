"""Watch Hugging Face's Trainer teach a small BERT whether a list's first symbol comes again.

It needs reachlens[trainer], and downloads nothing.

python examples/watching/trainer_bert.py [--seeds 3] [--steps 600] [--out results/bert]
"""

import argparse
import tempfile

import torch
import transformers

from reachlens import studies, tasks

SYMBOLS, LONGEST, PADDING = 10, 12, 0


def lists(n):
    """Each has 8 to 12 symbols, and is padded as a tokenizer would pad it."""
    mask = torch.arange(LONGEST) < torch.randint(8, LONGEST + 1, (n, 1))
    ids = torch.randint(1, SYMBOLS + 1, (n, LONGEST)).masked_fill(~mask, PADDING)
    return {"input_ids": ids, "attention_mask": mask.long()}, (ids[:, 1:] == ids[:, :1]).any(1).long()


def bert():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=SYMBOLS + 1, max_position_embeddings=LONGEST, **sizes)
    return transformers.BertForSequenceClassification(config)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--out", default="results/bert")
    arguments = parser.parse_args()

    transformers.set_seed(0)
    (inputs, labels), heldout = lists(2000), lists(500)
    task = tasks.from_tensors(train=(inputs, labels), heldout=heldout)
    rows = torch.utils.data.StackDataset(**inputs, labels=labels)
    recipe = {"learning_rate": 3e-3, "lr_scheduler_type": "constant", "per_device_train_batch_size": 64}
    for seed in range(arguments.seeds):
        callback = studies.trainer_callback(task, arguments.out, every=25)
        with tempfile.TemporaryDirectory() as scratch:
            training = transformers.TrainingArguments(scratch, max_steps=arguments.steps, seed=seed, **recipe)
            transformers.Trainer(model_init=bert, args=training, train_dataset=rows, callbacks=[callback]).train()
    print(studies.report(arguments.out).report_path)
