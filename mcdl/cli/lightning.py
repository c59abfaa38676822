"""`mcdl fit`, `validate` and `test`: LightningCLI, with recipes and datasets by name."""

import argparse
import json
from itertools import pairwise
from pathlib import Path
from typing import Any

import mcdl
from mcdl import recipes
from mcdl.bench.sources import DatasetSpec
from mcdl.cli.bench import DATASET_HELP


def parser(command: str) -> argparse.ArgumentParser:
    """Describes the commonest options. It takes out those that are not LightningCLI's, and passes the rest on."""
    parser = argparse.ArgumentParser(
        f"mcdl {command}",
        f"mcdl {command} {'--config RECIPE' if command == 'fit' else '--ckpt_path FILE'} --data DATASET [overrides]",
        "LightningCLI. Options apply from left to right:\n\n"
        "  --config RECIPE       a YAML file, or the name of a recipe\n"
        "  --data DATASET        a benchmark's name, a file of entries, or a class path\n"
        "  --ckpt_path FILE      the checkpoint to score, or to resume from\n"
        "  --model.NAME VALUE    a setting; likewise --data.NAME and --trainer.NAME\n"
        "  --seed_everything N   default: 0\n"
        "  --print_config        show every setting\n"
        "  --full_help           show all of LightningCLI's options",
        f"recipes: {', '.join(recipes.names())}\nDATASET is {DATASET_HELP}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--implicit", action="store_true", help="take the entries as one-class data")
    add("--wandb", action="store_true", help="log to Weights & Biases")
    add("--upload_checkpoint", action="store_true", help="with --wandb, upload the best checkpoint; it holds the data")
    add("--allow_import", action="store_true", help="import the module of the model that the checkpoint names")
    return parser


def main(argv: list[str]) -> int:
    options, args = parser(argv[0]).parse_known_args(argv[1:])
    args = [part for arg in args for part in (arg.split("=", 1) if arg.partition("=")[0] in NAMING else [arg])]
    names: dict[str, str] = {}
    expand(args, names)  # an unknown name is refused before the slow imports

    from mcdl.cli.trainer_cli import run

    run(argv[0], lambda dataset: expand(args, names, dataset), names, options)
    return 0


NAMING = "-c", "--config", "--model", "--data"


def expand(args: list[str], names: dict[str, str], dataset: str | None = None) -> list[str]:
    """The arguments as LightningCLI takes them, with a recipe's settings for `dataset`. `names` gets those given."""
    expanded = ["--help" if arg == "--full_help" else arg for arg in args]
    for k, (option, value) in enumerate(pairwise(args)):
        if option not in NAMING or value.lstrip().startswith("{"):
            continue
        package = mcdl.data if option == "--data" else mcdl.models
        if value in package.__all__ and option in ("--data", "--model"):
            expanded[k + 1] = f"{package.__name__}.{value}"
        elif option == "--data":
            source = DatasetSpec.named(value)
            names["dataset"], expanded[k + 1] = source.name, json.dumps(source.config)
        elif (
            option != "--model"
            or value in recipes.names()
            or (Path(value).is_file() and "model" in recipes.load(Path(value)))
        ):
            expanded[k : k + 2] = "--config", _config(value, names, dataset)
        elif not Path(value).is_file():
            recipes.read(value)
            names["model"] = value
    return expanded


def _config(name: str, names: dict[str, str], dataset: str | None) -> str:
    """A file's path, or its contents if it has a `benchmarks` section, which LightningCLI does not know."""
    path = recipes.FOLDER / f"{name}.yaml" if name in recipes.names() else Path(name)
    if not path.exists():
        raise mcdl.InputError(
            f"unknown recipe {name!r}; give an existing file, or one of: {', '.join(recipes.names())}"
        )
    contents: dict[str, Any] = recipes.load(path)
    if "model" in contents:
        names["model"] = path.stem
    if "benchmarks" not in contents:
        return str(path)
    del contents["benchmarks"]
    return json.dumps(contents | {"model": recipes.read(str(path), dataset)["model"]}, default=str)
