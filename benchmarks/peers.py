"""PyTorch at its best, and the calls that get timed."""

import torch
import torch.nn.functional as F

import gaitkernels
from benchmarks.machine import DEVICE, DTYPE, ON_GPU
from gaitkernels import reference
from gaitkernels.ops.fpsl.grouped import grouped_fpsl


class TextbookWGeM(reference.WGeM):
    """The paper's formula as written. It can overflow, which the reference spends extra passes to avoid."""

    def forward(self, x):
        attention = F.conv2d(x, self.weight.to(x.dtype).view(1, -1, 1, 1)).softmax(-1, dtype=torch.float32)
        return (attention * x.clamp(min=self.eps) ** self.p).mean(-1) ** (1 / self.p)


class ViewLMA(reference.LMA):
    """Compiles to faster code than `max_pool3d` does."""

    def forward(self, x):
        return x.unflatten(2, (-1, self.window)).max(3).values


class GroupedFPSL(reference.FPSL):
    def forward(self, x):
        return grouped_fpsl(x, self.weight, self.bias, self.negative_slope)


def plain_gei(frames):
    return frames.mean(-3, dtype=torch.float32) / 255


def with_channels_last_weights(module):
    """`Module.to(memory_format=...)` passes over FPSL's six axes."""
    for layer in module.modules():
        if isinstance(layer, reference.FPSL):
            layer.weight.data = layer.weight.data.movedim(2, -1).contiguous().movedim(-1, 2)
    return module


def forward(module, *inputs):
    return torch.no_grad()(lambda: module(*inputs))


def forward_and_backward(module, x, *args):
    x = x.detach().requires_grad_()
    leaves, grad = [x, *module.parameters()], torch.randn_like(module(x, *args))
    return lambda: torch.autograd.grad(module(x, *args), leaves, grad)


PASSES = {"forward": forward, "forward + backward": forward_and_backward}


def gaitfm(implementation, variant="casia-b", **options):
    if implementation == "ours":
        return gaitkernels.GaitFM(variant, **options).to(DEVICE)
    model = with_channels_last_weights(reference.GaitFM(variant, **options).to(DEVICE))
    return torch.compile(model, dynamic=False) if implementation == "compiled" else model


def autocast(dtype=DTYPE):
    return torch.autocast(DEVICE.type, dtype, enabled=dtype != torch.float32)


def losses(embeddings, logits, labels):
    """The sum of GaitFM's two."""
    targets = labels[:, None].expand(-1, logits.size(2))
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return gaitkernels.TripletLoss()(embeddings, labels) + F.cross_entropy(logits, targets)


def training_step(model, batch, dtype):
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)
    scaler = torch.amp.GradScaler(DEVICE.type, init_scale=1024, enabled=dtype == torch.float16)
    labels = torch.arange(len(batch), device=DEVICE) // (8 if ON_GPU else 2)

    def step():
        with autocast(dtype):
            embeddings, logits = model(batch)
        scaler.scale(losses(embeddings, logits, labels)).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    return step
