"""`--optimizer` and `--lr_scheduler` of `mcdl fit`, for models that get their parameters only in `setup`."""

import sys
from types import MethodType
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.cli import LightningCLI, instantiate_class
from torch.optim import Optimizer

from mcdl.errors import InputError, require
from mcdl.models.base import Completer, checkpoints


class ChosenOptimizer(Callback):
    """Gives a model the `optimizer` and `lr_scheduler` in `chosen`, and records them in its checkpoints.

    A scheduler alone drives the model's own optimiser. It steps once an epoch, which is `validate_every` steps.
    """

    def __init__(self, model: Completer, chosen: dict[str, Any]) -> None:
        name, options = type(model).__name__, " or ".join(f"--{key}" for key in chosen)
        require(model.automatic_optimization, f"{name} makes its own updates, so it takes no {options}")
        unused = "lr, weight_decay and schedule" if "optimizer" in chosen else "schedule"
        print(f"mcdl: --{next(iter(chosen))} takes the place of {name}'s own {unused}", file=sys.stderr)
        self.chosen, self.own = chosen, model.configure_optimizers
        model.configure_optimizers = MethodType(self.configure, model)  # type: ignore[method-assign]

    def configure(self, model: Completer) -> Any:
        try:
            if "optimizer" in self.chosen:
                trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
                optimizer = instantiate_class((trained,), self.chosen["optimizer"])
            else:
                optimizer = _unscheduled(self.own())
            scheduler = self.chosen.get("lr_scheduler")
            scheduler = scheduler and instantiate_class(optimizer, scheduler)
        except (TypeError, ValueError) as error:
            raise InputError(f"cannot make the optimiser: {error}") from None
        return LightningCLI.configure_optimizers(model, optimizer, scheduler)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["chosen_optimizer"] = _classes(self.chosen)


def require_resumable(path: str, chosen: dict[str, Any]) -> None:
    """Refuse a checkpoint that holds no optimiser's state, or that of another kind."""
    contents = checkpoints.read(path)
    require("optimizer_states" in contents, f"{path} holds no optimiser to resume with")
    saved = contents.get("chosen_optimizer", "")
    own = "the model's own optimiser"
    require(saved == _classes(chosen), f"cannot resume: {path} was trained with {saved or own}; give its config.yaml")


def _classes(chosen: dict[str, Any]) -> str:
    return " ".join(f"--{key} {config['class_path']}" for key, config in chosen.items())


def _unscheduled(configured: Any) -> Optimizer:
    """The optimiser in what `configure_optimizers` returned, at the rate from before its scheduler's first step."""
    while not isinstance(configured, Optimizer):
        configured = configured["optimizer"] if isinstance(configured, dict) else configured[0]
    for group in configured.param_groups:
        group["lr"] = group.pop("initial_lr", group["lr"])
    return configured
