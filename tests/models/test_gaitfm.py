from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from gaitkernels import GaitFM, TripletLoss, backend, reference
from gaitkernels.checkpoint import Checkpoint
from gaitkernels.checkpoint.authors import from_authors, to_authors
from gaitkernels.data import synthetic
from gaitkernels.ops.fpsl import with_torch
from tests.accuracy import DEVICE, assert_close, assert_within, needs_gpu
from tests.golden import recipe

GOLDEN = np.load(Path(recipe.__file__).with_name("gaitfm.npz"))
variants = pytest.mark.parametrize("variant", recipe.STAGES)
variants_with_ou_mvlp_slow = pytest.mark.parametrize(
    "variant", ["casia-b", pytest.param("ou-mvlp", marks=pytest.mark.slow)]
)
# These take long in the interpreter. The tests of `Stack` and of the compiled step cover the same kernels.
slow_on_the_kernels = pytest.mark.parametrize(
    "device", ["portable", pytest.param("kernels", marks=pytest.mark.slow)], indirect=True
)


@pytest.fixture(autouse=True)
def _winograd_at_any_size(monkeypatch):
    monkeypatch.setattr(with_torch, "_winograd_pays_on_cpu", lambda x, weight, strips: x.size(1) > 1)


def authors_model(kind, variant):
    state = {name: torch.tensor(value) for name, value in recipe.state_dict(variant, 5, 0).items()}
    return kind.from_checkpoint(Checkpoint("GaitFM", *from_authors(state)))


def losses(model, clips, labels, lengths=None):
    embeddings, logits = model(clips, lengths)
    rows, targets = logits.to(model.norm.weight.dtype).mT.flatten(0, 1), labels[:, None].expand(-1, logits.size(2))
    return embeddings, TripletLoss()(embeddings, labels), F.cross_entropy(rows, targets.flatten())


def step(model, clips, lengths=None):
    """Embeddings, then every parameter's gradient."""
    embeddings, *both = losses(model, clips, torch.arange(len(clips), device=clips.device) // 2, lengths)
    return [embeddings, *torch.autograd.grad(sum(both), list(model.parameters()))]


def assert_golden_embeddings(model, variant, frames=(1, 2, 7, 16)):
    device = model.norm.weight.device
    for count in frames:
        with torch.no_grad():
            embedding = model(torch.tensor(recipe.clip(count, count), device=device)[None])[0][0, ::8]
        assert_close([embedding], [torch.tensor(GOLDEN[f"{variant}/embedding/{count}"])])


def assert_golden_step(model, variant, gradient_tolerance):
    device = model.norm.weight.device
    clips = torch.tensor(np.stack([recipe.clip(6, 100 + i) for i in range(4)]), device=device)
    _, *both = losses(model.train(), clips, torch.tensor([0, 0, 3, 3], device=device))
    assert_close(both, [torch.tensor(GOLDEN[f"{variant}/{name}"]) for name in ("triplet", "cross_entropy")])
    sum(both).backward()
    saved = model.to_checkpoint()
    gradients = to_authors(saved.config, saved.state | {name: value.grad for name, value in model.named_parameters()})
    names = [key for key in GOLDEN if key.startswith(f"{variant}/grad/")]
    assert len(names) == 3
    got = [gradients[key.rpartition("/")[2]] for key in names]
    assert_close(got, [torch.tensor(GOLDEN[key]) for key in names], gradient_tolerance)


@variants_with_ou_mvlp_slow
def test_reference_is_the_authors_network(variant):
    model = authors_model(reference.GaitFM, variant).double()
    assert_golden_embeddings(model, variant)
    assert_golden_step(model, variant, 1e-5)


@variants
@slow_on_the_kernels
def test_is_the_authors_network(device, variant):
    model = authors_model(GaitFM, variant).to(device)
    assert_golden_embeddings(model, variant)
    # One maximum that flips within rounding moves a gradient by up to 1e-2.
    assert_golden_step(model, variant, 1e-2)


@variants_with_ou_mvlp_slow
def test_kernels_give_the_authors_embedding(kernels, variant):
    assert_golden_embeddings(authors_model(GaitFM, variant).to(kernels), variant, [7])


def small_twins(device, **options):
    options = {"classes": 4, "height": 8, "parts": 2, **options}
    ours, exact = GaitFM(**options).to(device), reference.GaitFM(**options).double()
    exact.load_state_dict(ours.state_dict())
    return ours, exact


def small_clips(count, frames):
    return torch.from_numpy(synthetic.clips(count, frames)[:, :, 32::4, 2::4].copy())


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_is_within_twice_pytorchs_error(kernels, dtype):
    (ours, exact), clips = small_twins(kernels), small_clips(4, 15)
    pytorch = reference.GaitFM(classes=4, height=8, parts=2).to(kernels)
    pytorch.load_state_dict(ours.state_dict())
    # Only the backbone: BatchNorm over four clips would swamp its error with that of the layers both sides share.
    grad = torch.randn(4, 128, 16, 11).bfloat16()

    def backbone(model, x):
        with torch.autocast(x.device.type, dtype, enabled=x.dtype != torch.float64):
            y = model.backbone(x[:, None])
        return [
            y,
            torch.cat([each.flatten() for each in torch.autograd.grad(y, model.backbone.parameters(), grad.to(y))]),
        ]

    x = clips.to(kernels) / 255
    assert_within(2, backbone(ours, x), backbone(pytorch, x), backbone(exact, clips.double() / 255))


def test_mixed_lengths_get_the_embeddings_they_get_alone(device):
    (ours, exact), lengths = small_twins(device), [1, 2, 3, 4, 31, 100]
    clips = small_clips(6, 100) / 255
    alone = torch.cat([exact.eval()(clip[None, :length])[0] for clip, length in zip(clips, lengths)])
    for clip, length in zip(clips, lengths):
        clip[length:] = float("nan")
    with torch.no_grad():
        assert_close(ours.eval()(clips.to(device), torch.tensor(lengths))[0], alone)


def test_short_clips_need_no_room_in_the_padding():
    model, clips = GaitFM(height=8).eval(), small_clips(2, 2)
    expected = torch.cat([model(clips[:1, [0, 0, 0]])[0], model(clips[1:, [0, 1, 0, 1]])[0]])
    assert_close(model(clips, [1, 2])[0], expected)


@slow_on_the_kernels
def test_black_white_and_negative_clips(device):
    (ours, exact), clips = small_twins(device), small_clips(4, 6) / 255
    clips[0], clips[1], clips[2] = 0, 1, -clips[2]
    got, expected = step(ours.eval(), clips.to(device)), step(exact.eval(), clips)
    assert_close(got[:1], expected[:1])
    assert_close(got[1:], expected[1:], 1e-2)


def test_saliency_map(device):
    clips, maps = small_clips(1, 6) / 255, []
    for model in small_twins(device):
        x = clips.to(model.norm.weight).requires_grad_()
        maps += torch.autograd.grad(model.eval()(x)[1][:, 0].sum(), x)
    assert maps[0].cpu()[clips == 0].ne(0).any()
    assert_close(maps[:1], maps[1:], 1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"parts": 4, "pooling": "gem"},
        {"shared": True, "pooling": "max"},
        {"branches": "global", "window": 1, "pooling": "mean"},
        {"branches": "part", "window": 5},
        {"variant": "ou-mvlp", "parts": [2, 6], "window": 2, "branches": "part"},
    ],
    ids=str,
)
@slow_on_the_kernels
def test_ablations(device, options):
    (ours, exact), clips = small_twins(device, **options), small_clips(1, 7)
    assert ours.backbone.is_fused
    with torch.no_grad():
        assert_close(ours.eval()(clips.to(device)), exact.eval()(clips))


def test_128_by_88():
    (ours, exact), clips = small_twins("cpu", height=128, parts=8), torch.from_numpy(synthetic.clips(1, 3, height=128))
    with torch.no_grad():
        got = ours.eval()(clips)
        assert got[0].shape == (1, 128, 256)
        assert_close(got, exact.eval()(clips))


def test_input_dtypes_agree():
    model, mask = GaitFM(height=8).eval(), small_clips(1, 4) > 127
    for clips in (mask.byte() * 255, mask.double(), mask.half()):
        assert torch.equal(model(clips)[0], model(mask)[0])


@slow_on_the_kernels
def test_chunks_give_the_whole_batchs_step(device):
    whole, _ = small_twins(device, branches="global", pooling="mean")
    chunked = GaitFM(classes=4, height=8, branches="global", pooling="mean", chunk_size=3).to(device)
    chunked.load_state_dict(whole.state_dict())
    clips, lengths = small_clips(4, 5).to(device), [5, 3, 2, 4]
    expected = step(whole, clips, lengths)
    embeddings, *both = losses(chunked, clips, torch.arange(4, device=device) // 2, lengths)
    # The recomputation keeps the forward pass's backend.
    with backend(None):
        assert_close([embeddings, *torch.autograd.grad(sum(both), list(chunked.parameters()))], expected, 1e-4)
    assert_close(list(chunked.buffers()), list(whole.buffers()))


@pytest.mark.parametrize(
    ("device", "lengths"),
    [
        pytest.param("kernels", [6, 2, 5, 4], marks=pytest.mark.slow),
        ("portable", None),
        pytest.param("kernels", None, marks=pytest.mark.slow),
        pytest.param("portable", [6, 2, 5, 4], marks=pytest.mark.slow),
    ],
    indirect=["device"],
    ids=str,
)
def test_compiles_without_graph_breaks(device, lengths):
    (model, _), clips = small_twins(device, branches="part"), small_clips(4, 6).to(device)
    torch.compiler.reset()
    compiled = torch.compile(
        model.eval(), fullgraph=True, dynamic=True, backend="inductor" if clips.is_cuda else "aot_eager"
    )
    assert_close(step(compiled, clips, lengths), step(model, clips, lengths), 1e-4)


def test_follows_the_references_loss_curve(portable):
    curves, batches = [], small_clips(8, 15).split(4) * 6
    for model in small_twins(portable):
        optimizer, curve = torch.optim.Adam(model.parameters(), 1e-4), []
        for batch in batches:
            curve.append(sum(losses(model, batch, torch.tensor([0, 0, 1, 1]))[1:]))
            optimizer.zero_grad()
            curve[-1].backward()
            optimizer.step()
        curves.append(torch.stack(curve))
    assert curves[1][-2:].sum() < curves[1][:2].sum()
    assert_close(curves[:1], curves[1:], 1e-2)


@needs_gpu
def test_step_never_synchronises_and_replays_as_a_cuda_graph():
    model, clips = GaitFM(classes=4).to(DEVICE), torch.from_numpy(synthetic.clips(4, 30)).to(DEVICE)

    @torch.autocast("cuda", cache_enabled=False)
    def run():
        return [result.detach() for result in step(model, clips)]

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        expected = run()
    torch.cuda.synchronize()
    torch.cuda.set_sync_debug_mode("error")
    try:
        again = run()
        step(model, clips, [30, 2, 17, 9])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    with torch.cuda.graph(graph):
        replayed = run()
    graph.replay()
    assert_close(again, expected, 0)
    assert_close(replayed, expected, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GaitFM("casia"), "variant must be one of 'casia-b', 'ou-mvlp', got 'casia'"),
        (lambda: GaitFM(branches=["local"]), "branches must be 'global', 'part' or both"),
        (lambda: GaitFM(height=60), "multiple of parts=8, got 60"),
        (lambda: GaitFM("ou-mvlp", height=8), "heights are multiples of 2"),
        (lambda: GaitFM(height=8)(torch.zeros(1, 3, 16, 4)), "the model's height=8, got 16"),
        (lambda: GaitFM(height=8)(torch.zeros(3, 8, 4)), r"clips must have shape \[N, D, H, W\]"),
        (lambda: GaitFM(height=8)(torch.zeros(1, 0, 8, 4)), "at least 1 frame"),
        (lambda: GaitFM(height=8)(torch.zeros(1, 3, 8, 4).long()), "uint8, bool or floating-point"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
