"""The papers' training settings, and changing them from a TOML file or options."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, ValidationError

from gaitkernels.data.alignment import MAX_SIZE
from gaitkernels.models.gaitvit_pretrained import VIT_B32
from gaitkernels.reference.variants import BRANCHES
from gaitkernels.support.devices import Precision
from gaitkernels.support.names import nearest

_ONE_OR_MANY = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
_OR_BOTH = BeforeValidator(lambda names: BRANCHES if names == ["both"] else names)


class Recipe(BaseModel):
    """The settings that both models have."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    base: str
    learning_rate: float = Field(1e-4, gt=0, description="Adam's rate")
    weight_decay: float = Field(0.0, ge=0, description="Adam's L2 penalty")
    label_smoothing: float = Field(0.0, ge=0, lt=1, description="of the cross-entropy")
    crop: PositiveInt | None = Field(
        None, le=MAX_SIZE, description="the middle columns that the model sees; by default 44 of 64 for GaitFM"
    )
    precision: Precision = Field("auto", description="float32, float16 or bfloat16; auto is float16 on a GPU")
    seed: int = Field(0, ge=0, lt=2**63, description="of the first weights and the batches")
    checkpoint_every: PositiveInt = Field(5000, description="steps; one is also saved every ten minutes")


class GaitFMRecipe(Recipe):
    split: str = Field("auto", description="casia-b-lt, -mt or -st, ou-mvlp, a JSON file, a count of subjects, or all")
    steps: PositiveInt = Field(80_000, description="training steps in all")
    milestones: Annotated[list[PositiveInt], _ONE_OR_MANY] = Field(
        [70_000], description="steps after which the rate falls tenfold"
    )
    batch_subjects: int = Field(8, ge=2, le=1024, description="subjects in a batch, over all processes")
    batch_walks: int = Field(8, ge=1, le=64, description="walks of each subject in a batch")
    frames: int = Field(30, ge=1, le=10_000, description="frames in a training clip")
    margin: float = Field(0.2, ge=0, description="of the triplet loss")
    variant: Literal["casia-b", "ou-mvlp"] = Field("casia-b", description="the network: casia-b or ou-mvlp")
    parts: Annotated[list[PositiveInt], _ONE_OR_MANY] = Field(
        [8], description="FPSL's strips: a count, or their heights"
    )
    shared: bool = Field(False, description="one filter for all strips: true or false")
    branches: Annotated[list[str], _OR_BOTH, _ONE_OR_MANY] = Field(list(BRANCHES), description="global, part or both")
    window: PositiveInt = Field(3, description="LMA's window")
    pooling: str = Field("wgem", description="wgem, gem, max or mean")
    chunk_size: PositiveInt | None = Field(
        None, description="clips in the backbone at a time; by default as many as fit in a GPU's free memory"
    )


class GaitViTRecipe(Recipe):
    pretrained: str = Field(VIT_B32, description="a ViT on the Hugging Face Hub or in a folder, or none")
    batch: int = Field(32, ge=1, le=65_536, description="images in a batch, over all processes")
    epochs: PositiveInt = Field(1000, description="the most epochs to train")
    patience: PositiveInt = Field(15, description="epochs with no better validation accuracy before stopping")


_OU_MVLP = {
    "variant": "ou-mvlp",
    "batch_subjects": 32,
    "steps": 160_000,
    "milestones": [150_000],
    "label_smoothing": 0.1,
}
BASES: dict[str, tuple[type[GaitFMRecipe | GaitViTRecipe], dict[str, Any]]] = {
    "casia-b": (GaitFMRecipe, {"weight_decay": 5e-4}),
    "ou-mvlp": (GaitFMRecipe, _OU_MVLP),
    "gait-vit": (GaitViTRecipe, {}),
}
# What a resumed run may change without becoming another experiment.
RESUMABLE = {"steps", "epochs", "patience", "checkpoint_every", "chunk_size", "precision"}


def read_settings(recipe: str | Path | None) -> dict[str, Any]:
    """The settings that a recipe's name or file asks for."""
    if recipe is None:
        return {}
    if recipe in BASES:
        return {"base": recipe}
    if not Path(recipe).is_file():
        raise ValueError(f"The recipe {str(recipe)!r} is no file or known name. {nearest(str(recipe), BASES)}")
    try:
        settings = tomllib.loads(Path(recipe).read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(
            f"The recipe {recipe} is not TOML in UTF-8, with lines such as `steps = 100`: {error}"
        ) from None
    if not settings:
        raise ValueError(f"The recipe {recipe} has no settings.")
    for key in [key for key in settings if "-" in key]:  # as the option is spelt
        if key.replace("-", "_") in settings:
            raise ValueError(f"The recipe {recipe} sets {key} twice.")
        settings[key.replace("-", "_")] = settings.pop(key)
    return settings


def make_recipe(settings: Mapping[str, Any]) -> GaitFMRecipe | GaitViTRecipe:
    """The recipe `settings["base"]`, changed by the other settings."""
    base = str(settings["base"])
    if base not in BASES:
        raise ValueError(f"There is no base recipe {base!r}. {nearest(base, BASES)}")
    kind, published = BASES[base]
    for key in sorted(settings.keys() - kind.model_fields.keys()):
        owner = next((name for name, (other, _) in BASES.items() if key in other.model_fields), None)
        hint = f"It belongs to the recipe {owner}." if owner else nearest(key, kind.model_fields)
        raise ValueError(f"The recipe {base} has no setting {key!r}. {hint}")
    plain = {key: str(value) if isinstance(value, Path) else value for key, value in settings.items()}
    try:
        return kind.model_validate(published | plain)
    except ValidationError as error:
        problems = (f"{problem['loc'][0]}: {problem['msg']}, got {problem['input']!r}" for problem in error.errors())
        raise ValueError("\n".join(problems)) from None


def resumed_recipe(saved: Mapping[str, Any], settings: Mapping[str, Any]) -> GaitFMRecipe | GaitViTRecipe:
    """The recipe that a run was started with, changed only where that is harmless."""
    same_model = settings.get("base", saved["base"]) == saved["base"]
    recipe = make_recipe({**saved, **settings} if same_model else settings)
    for key, value in recipe.model_dump().items():
        if key not in RESUMABLE and value != saved[key]:
            raise ValueError(f"The run has {key}={saved[key]!r} and cannot be resumed with {value!r}.")
    return recipe
