"""The table of Monti et al. on their five sets, beside the quoted figures, and what diffusion and graphs add.

With no arguments it runs everything and publishes, which takes many hours. Without a GPU, leave the dense networks
off ML-100K. To spread the work, run parts with --out, then publish them all with --saved.
"""

import argparse
from pathlib import Path

import common
import pandas as pd
from common import cell

from mcdl import bench, recipes
from mcdl.bench.quoted import KINDS
from mcdl.bench.sources import MONTI
from mcdl.models.base.settings import instantiate

# Each method's name in the quoted figures, and its recipes.
METHODS = {
    "": ["mean", "bias"],
    "Nuclear norm": ["softimpute-paper", "softimpute"],
    "GMC": ["gmc-paper", "gmc"],
    "GRALS": ["grals-paper", "grals"],
    "MGCNN": ["mgcnn-paper", "mgcnn"],
    "RMGCNN": ["rmgcnn-paper", "rmgcnn", "rmgcnn-cayley"],
    "sRMGCNN": ["srmgcnn-paper", "srmgcnn"],
    "sRMGCNN (Cayley)": ["srmgcnn-cayley-paper", "srmgcnn-cayley"],
}
RECIPES = [name for names in METHODS.values() for name in names]
ABLATED = "mgcnn", "rmgcnn", "srmgcnn"
# The dense networks run only where a step is affordable.
ONLY_ON = dict.fromkeys(["mgcnn", "mgcnn-paper", "rmgcnn", "rmgcnn-cayley"], ("ml-100k-monti", "synthetic-netflix"))
ONLY_ON["rmgcnn-paper"] = ("synthetic-netflix",)
NO_DIFFUSION = "-no-diffusion"


def run(dataset: str, name: str, seeds: list[int], out: Path) -> None:
    bench.run(dataset, name, seeds, out)
    if name in ABLATED:
        still = instantiate(recipes.read(name, dataset)["model"]).clone(steps=0)
        bench.run(dataset, {name + NO_DIFFUSION: still}, seeds, out)
        bench.run(dataset, name, seeds, out, graphs=False)


def main_table(results: pd.DataFrame) -> pd.DataFrame:
    lines = []
    for method, names in METHODS.items():
        quoted = [
            bench.published(dataset).query("method == @method", local_dict={"method": method}) for dataset in MONTI
        ]
        marks = {kind: "¹²³⁴"[k] for k, kind in enumerate(KINDS)}
        cells = ["".join(f"*{line.as_quoted}*{marks[line.kind]}" for line in found.itertuples()) for found in quoted]
        if any(cells):
            lines.append([f"*{method}, quoted*", "", *cells])
        for name in names:
            runs = results[(results["model"] == name) & results["graphs"]]
            cells = [cell(runs[runs["dataset"] == dataset]) for dataset in MONTI]
            seeds = runs.groupby("dataset").size()
            lines.append(
                [f"`{name}`", " to ".join(map(str, sorted({min(seeds, default=0), max(seeds, default=0)}))), *cells]
            )
    return pd.DataFrame(lines, columns=["", "seeds", *MONTI])


def ablation_table(results: pd.DataFrame) -> pd.DataFrame:
    """A star marks a difference from the whole network that lies outside its paired 95% interval."""
    lines = []
    for name in ABLATED:
        variants = {"whole": (name, True), "no graphs": (name, False), "no diffusion": (name + NO_DIFFUSION, True)}
        for variant, (model, graphs) in variants.items():
            cells = []
            for dataset in MONTI:
                runs = results[results["dataset"] == dataset]
                whole = runs[(runs["model"] == name) & runs["graphs"]]
                runs = runs[(runs["model"] == model) & (runs["graphs"] == graphs)]
                interval = bench.compare(runs, whole) if variant != "whole" and len(runs) and len(whole) else None
                cells.append(cell(runs) + (r"\*" if interval and interval.low * interval.high > 0 else ""))
            lines.append([f"`{name}`", variant, *cells])
    return pd.DataFrame(lines, columns=["", "variant", *MONTI])


def publish(*folders: Path) -> None:
    results, hardware = common.saved_runs(*folders)
    common.publish("monti", main_table(results), hardware)
    common.publish("monti-ablations", ablation_table(results), hardware)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", default=MONTI, choices=MONTI)
    parser.add_argument("--models", nargs="+", default=RECIPES, choices=RECIPES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, help="save the runs in this folder, and publish nothing")
    parser.add_argument("--saved", type=Path, nargs="+", help="publish from such folders, and run nothing")
    args = parser.parse_args()
    folder = args.out or common.ROOT / "results" / "monti"
    for name in [] if args.saved else args.models:
        for dataset in args.datasets:
            if dataset in ONLY_ON.get(name, MONTI):
                print(name, dataset, flush=True)
                run(dataset, name, args.seeds, folder)
    if not args.out:
        publish(*(args.saved or [folder]))
