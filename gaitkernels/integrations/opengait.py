"""GaitFM as an OpenGait model. Nothing here imports OpenGait: the user's model file joins the two."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from gaitkernels.checkpoint.authors import from_authors, to_authors
from gaitkernels.models import GaitFM
from gaitkernels.reference.checks import check_choice
from gaitkernels.reference.variants import STEM, VARIANTS

_OPTIONS = ("model", "class_num", "channels", "height", "chunk_size")
# A configuration names a network by its widths.
_VARIANT_BY_CHANNELS = {
    tuple(dict.fromkeys(c_out for stage in (STEM, *network.stages) for _, c_out in stage)): name
    for name, network in VARIANTS.items()
}


class OpenGaitFM(nn.Module):
    """The network for `class GaitFM(OpenGaitFM, BaseModel)`.

    Its state_dict has the names of the GaitFM authors' code. So it restores their checkpoints, and
    `GaitFM.from_checkpoint` opens the ones that OpenGait saves.
    """

    def build_network(self, model_cfg: dict[str, Any]) -> None:
        for option in model_cfg:
            check_choice("a key of model_cfg", option, _OPTIONS)
        if "class_num" not in model_cfg:
            raise ValueError("model_cfg must give class_num, the number of training subjects")
        channels = tuple(model_cfg.get("channels", ()))
        if channels not in _VARIANT_BY_CHANNELS:
            known = " or ".join(str(list(widths)) for widths in _VARIANT_BY_CHANNELS)
            raise ValueError(f"model_cfg's channels must be {known}, got {list(channels)}")
        options = {name: model_cfg[name] for name in ("height", "chunk_size") if name in model_cfg}
        self.network = GaitFM(_VARIANT_BY_CHANNELS[channels], model_cfg["class_num"], **options)
        self.register_state_dict_post_hook(_use_authors_names)
        self.register_load_state_dict_pre_hook(_use_our_names)

    def forward(self, inputs: Sequence[Any]) -> dict[str, Any]:
        modalities, labels, _, _, packed_lengths = inputs
        # OpenGait asks for the input's gradient and never reads it. Giving it would rule out Winograd and skipping.
        clips = frames = modalities[0].detach()
        lengths = None
        if packed_lengths is not None:
            # Clips of unequal lengths come end to end, as a batch of one.
            lengths = packed_lengths[0].tolist()
            clips = pad_sequence(list(frames[0].split(lengths)), batch_first=True)
        embeddings, logits = self.network(clips, lengths)
        return {
            "training_feat": {
                "triplet": {"embeddings": embeddings, "labels": labels},
                "softmax": {"logits": logits, "labels": labels},
            },
            "visual_summary": {"image/sils": frames.flatten(0, 1)[:, None]},
            "inference_feat": {"embeddings": embeddings},
        }


def _take(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): state.pop(name) for name in list(state) if name.startswith(prefix)}


def _use_authors_names(model: OpenGaitFM, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    theirs = to_authors(asdict(model.network.config), _take(state, f"{prefix}network."))
    state.update({prefix + name: tensor for name, tensor in theirs.items()})


def _use_our_names(
    model: OpenGaitFM, state: dict[str, Tensor], prefix: str, metadata: Any, strict: bool, missing: list[str], *_: Any
) -> None:
    # Tensors that the checkpoint lacks keep their values, and are then reported missing, as `strict` expects.
    own = to_authors(asdict(model.network.config), model.network.state_dict())
    given = {name: state.pop(prefix + name) for name in own if prefix + name in state}
    missing.extend(prefix + name for name in own if name not in given)
    ours = from_authors(own | given)[1]
    state.update({f"{prefix}network.{name}": tensor for name, tensor in ours.items()})
