"""How far to trust a ranking model: its recall on the held-out entries, beside that of `popular`."""

from typing import Any

from mcdl import training
from mcdl.cli.accuracy import HeldOut
from mcdl.models.ranking.evaluation import sample_users
from mcdl.models.ranking.popular import Popular


class HeldOutLists(HeldOut):
    """`HeldOut` for one-class entries, at the model's first cutoff."""

    def report(self, model: Any, name: str, seed: int) -> str:
        if not model.selection:
            return "too few entries to measure a held-out recall, so treat the lists as rough"
        metric, val = f"recall@{model.cutoffs[0]}", sample_users(self.data.val, model.validation_rows, self.data.seed)
        baseline = Popular(cutoffs=model.cutoffs, validation_rows=model.validation_rows)
        ours = self.selection.scores[metric]
        popular = training.select(baseline, self.data, seed, accelerator="cpu").scores[metric]
        listing = ", ".join(f"{key} {score:.4f}" for key, score in {name: ours, "popular": popular}.items())
        verdict = "; the simple baseline does better, so try --model popular" * (popular > 1.001 * ours)
        return f"held-out {metric} on {len(val):,} entries of {len(val.rows.unique()):,} rows: {listing}{verdict}"
