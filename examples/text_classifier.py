"""Calibrate a Hugging Face text classifier, and save a model that serves without calibre.

    pip install torch transformers accelerate pandas
    python examples/text_classifier.py reviews.csv calibrated-model

The file has the columns ``text`` and ``label``, a class's number, in rows that the model was not
trained on. A random half fits the calibrator, and the other half measures the model before, and
again once it has been saved and loaded.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
)

import calibre

SHOWN = ("accuracy", "log_loss", "expected_calibration_error")


def make_parser():
    parser = argparse.ArgumentParser(
        description=__doc__.splitlines()[0], formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("rows", type=Path, help="a CSV file with the columns text and label")
    add("output", type=Path, help="a new folder for the calibrated model")
    add(
        "--model",
        default="distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        help="a name on the hub, or a folder",
    )
    add("--head", default="classifier", help="the last layer; RoBERTa's is classifier.out_proj")
    return parser


def compute_metrics(evaluation):
    """Give a Trainer the figures of a report, to log or to choose a checkpoint by."""
    report = calibre.calibration_report(evaluation.label_ids, evaluation.predictions, input="logit")
    return report.to_metrics()


def predict(model, tokenizer, rows):
    """Return the logits, the labels and the metrics of some rows."""
    examples = [
        {**tokenizer(text, truncation=True), "labels": label}
        for text, label in zip(rows["text"], rows["label"], strict=True)
    ]
    with tempfile.TemporaryDirectory() as folder:
        options = TrainingArguments(
            folder, report_to="none", disable_tqdm=True, dataloader_pin_memory=False
        )
        trainer = Trainer(
            model, options, processing_class=tokenizer, compute_metrics=compute_metrics
        )
        return trainer.predict(examples)


def show(title, result):
    figures = (f"{name} {result.metrics[f'test_{name}']:.4f}" for name in SHOWN)
    print(f"{title}: {', '.join(figures)}")


def main(arguments=None):
    parser = make_parser()
    options = parser.parse_args(arguments)
    if options.output.exists():
        parser.error(f"{options.output} exists; name a new folder")
    rows = pd.read_csv(
        options.rows, usecols=["text", "label"], dtype={"text": str}, na_filter=False
    )
    fitting = rows.sample(frac=0.5, random_state=0)
    held_out = rows.drop(fitting.index)

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForSequenceClassification.from_pretrained(options.model)
    show("Held out, before", predict(model, tokenizer, held_out))

    logits, labels, _ = predict(model, tokenizer, fitting)
    scaler = calibre.TemperatureScaler(input="logit", smoothing=0).fit(logits, labels)
    print(f"Temperature {scaler.temperature_:.3f}, fitted on {len(labels):,} rows.")
    model.set_submodule(options.head, calibre.fold_into(model.get_submodule(options.head), scaler))
    model.save_pretrained(options.output)
    tokenizer.save_pretrained(options.output)

    served = AutoModelForSequenceClassification.from_pretrained(options.output)
    show("Held out, after", predict(served, tokenizer, held_out))


if __name__ == "__main__":
    main()
