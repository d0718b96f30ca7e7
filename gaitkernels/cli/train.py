from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path
from typing import Any, get_origin

from gaitkernels.cli.arguments import add_device, items
from gaitkernels.training.recipes import BASES, GaitFMRecipe, GaitViTRecipe, Recipe, make_recipe
from gaitkernels.training.runs import Trained, train


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="a prepared folder or an OpenGait tree")
    parser.add_argument("--out", type=Path, help="the run's folder (default: runs/RECIPE)")
    parser.add_argument(
        "--recipe", help=f"{', '.join(BASES)} or a TOML file (default: ou-mvlp for that data, else casia-b)"
    )
    parser.add_argument("--resume", action="store_true", help="continue the run in --out")
    parser.add_argument("--workers", type=int, help="processes that load batches (default: 4 for a GPU, else 0)")
    parser.add_argument("--no-tune", dest="tune", action="store_false", help="do not tune before a long run")
    add_device(parser)

    listed = {"base"}
    for title, recipe in (("both models", Recipe), ("GaitFM", GaitFMRecipe), ("Gait-ViT", GaitViTRecipe)):
        group = parser.add_argument_group(f"settings for {title}")
        for name, field in recipe.model_fields.items():
            if name not in listed:
                count = "+" if get_origin(field.annotation) is list else None
                option = f"--{name.replace('_', '-')}"
                text = f"{field.description}{_defaults(name)}"
                group.add_argument(option, nargs=count, default=SUPPRESS, metavar="X", help=text)
        listed |= set(recipe.model_fields)


def _defaults(setting: str) -> str:
    """The setting's value in the recipes that have it, as it would be typed."""
    values = {base: getattr(make_recipe({"base": base}), setting, None) for base in BASES}
    typed = {
        base: ",".join(map(str, value)) if isinstance(value, list) else str(value).lower()
        for base, value in values.items()
        if value is not None
    }
    if len(set(typed.values())) == 1:
        typed = {"default": typed.popitem()[1]}
    return f" ({'; '.join(f'{base}: {value}' for base, value in typed.items())})" if typed else ""


def run(arguments: Namespace) -> Trained:
    options: dict[str, Any] = {
        name: items(value) if isinstance(value, list) else value for name, value in vars(arguments).items()
    }
    return train(**options)
