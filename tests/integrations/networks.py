"""Models as researchers write them, with the structure of GaitFM, GaitGL, HSTL and DeepGaitV2."""

import torch
import torch.nn.functional as F
from torch import nn


class Wrapped(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


def conv(c_in, c_out, bias=False):
    return Wrapped(nn.Conv3d(c_in, c_out, 3, padding=1, bias=bias))


def activated(c_in, c_out):
    return nn.Sequential(conv(c_in, c_out), nn.LeakyReLU(inplace=True))


class EqualStrips(nn.Module):
    def __init__(self, c_in, c_out, halving=1, bias=False):
        super().__init__()
        self.halving = halving
        self.convs = nn.ModuleList(conv(c_in, c_out, bias) for _ in range(2**halving))

    def joined(self, x):
        strips = x.split(int(x.size(3) // 2**self.halving), 3)
        return torch.cat([self.convs[i](strip) for i, strip in enumerate(strips)], 3)

    def forward(self, x):
        return F.leaky_relu(self.joined(x))


class Regions(nn.Module):
    def __init__(self, c_in, c_out, heights):
        super().__init__()
        self.heights = heights
        self.convs = nn.ModuleList(conv(c_in, c_out) for _ in heights)

    def forward(self, x):
        regions = torch.split(x, self.heights, dim=-2)
        return F.leaky_relu(torch.cat([layer(region) for layer, region in zip(self.convs, regions)], dim=-2))


class GlobalLocal(nn.Module):
    def __init__(self, c_in, c_out, parts=2, stacked=False):
        super().__init__()
        self.parts, self.stacked = parts, stacked
        self.whole, self.local = conv(c_in, c_out), conv(c_in, c_out)

    def forward(self, x):
        whole = self.whole(x)
        local = torch.cat([self.local(strip) for strip in x.split(x.shape[3] // self.parts, 3)], 3)
        if self.stacked:
            return F.leaky_relu(torch.cat([whole, local], 3))
        return F.leaky_relu(whole) + F.leaky_relu(local)


class Pyramid(nn.Module):
    def __init__(self, *bins):
        super().__init__()
        self.bins, self.eps, self.p = list(bins), 1e-6, nn.Parameter(torch.tensor([6.5]))

    def powers(self, rows, x):
        return rows.clamp(min=self.eps).pow(self.p)

    def forward(self, x):
        levels = []
        for count in self.bins:
            rows = x.view(*x.size()[:2], count, -1)
            levels.append(F.avg_pool2d(self.powers(rows, x), (1, rows.size(-1))).pow(1.0 / self.p).squeeze(-1))
        return torch.cat(levels, -1)


class AttentivePyramid(Pyramid):
    def __init__(self, channels, rows):
        super().__init__(rows)
        self.attention = nn.Sequential(Wrapped(nn.Conv2d(channels, 1, 1, bias=False)), nn.Softmax(-1))

    def powers(self, rows, x):
        return rows.clamp(min=self.eps).pow(self.p) * self.attention(x)


class Head(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.project, self.norm = nn.Conv1d(channels, channels, 1, bias=False), nn.BatchNorm1d(channels)

    def forward(self, strips):
        return self.norm(self.project(strips))


class TwoBranches(nn.Module):
    def __init__(self, width=32, height=64):
        super().__init__()
        a, b, c = width, 2 * width, 4 * width
        self.stem = nn.Sequential(*activated(1, a), *activated(a, a))
        pool = nn.MaxPool3d((3, 1, 1))
        self.whole = nn.Sequential(activated(a, b), pool, activated(b, c), activated(c, c))
        halving = (height // 8).bit_length() - 1
        self.parts = nn.Sequential(
            EqualStrips(a, b, halving), pool, EqualStrips(b, c, halving), EqualStrips(c, c, halving)
        )
        self.pool, self.head = AttentivePyramid(c, 2 * height), Head(c)

    def forward(self, clips):
        x = self.stem(clips[:, None])
        return self.head(self.pool(torch.cat([self.whole(x), self.parts(x)], 3).max(2).values))


class GlobalLocalNet(nn.Module):
    def __init__(self, width=32, height=64):
        super().__init__()
        a, b, c, parts = width, 2 * width, 4 * width, height // 8
        self.body = nn.Sequential(
            activated(1, a),
            nn.Conv3d(a, a, (3, 1, 1), (3, 1, 1), bias=False),
            nn.LeakyReLU(inplace=True),
            GlobalLocal(a, b, parts),
            nn.MaxPool3d((1, 2, 2)),
            GlobalLocal(b, c, parts),
            GlobalLocal(c, c, parts, stacked=True),
        )
        self.pool, self.head = Pyramid(height), Head(c)

    def forward(self, clips):
        return self.head(self.pool(self.body(clips[:, None]).max(2).values))


class TwoWindows(nn.Module):
    """A learnt blend of two temporal poolings."""

    def __init__(self, channels):
        super().__init__()
        self.short, self.long = nn.MaxPool3d((3, 1, 1)), nn.MaxPool3d((5, 1, 1), (3, 1, 1), (1, 0, 0))
        self.gate = nn.Conv3d(channels, channels, 1)

    def forward(self, x):
        short, long = self.short(x), self.long(x)
        gate = self.gate((short + long).mean((3, 4), keepdim=True)).sigmoid()
        return gate * short + (1 - gate) * long


class RegionNet(nn.Module):
    def __init__(self, width=32, height=64):
        super().__init__()
        a, b, c = width, 2 * width, 4 * width
        coarse, fine = ([eighths * height // 8 for eighths in split] for split in ([5, 3], [1, 4, 2, 1]))
        self.early = nn.Sequential(activated(1, a), Regions(a, a, coarse), Regions(a, b, coarse))
        self.late = nn.Sequential(TwoWindows(b), Regions(b, c, fine), Regions(c, c, fine))
        self.widen, self.early_pool = nn.Conv2d(b, c, 1, bias=False), Pyramid(1)
        self.pool, self.head = Pyramid(height), Head(c)

    def forward(self, clips):
        x = self.early(clips[:, None])
        early = self.early_pool(self.widen(x.max(2).values))
        return self.head(torch.cat([early, self.pool(self.late(x).max(2).values)], 2))


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.first, self.second = (nn.Conv3d(channels, channels, 3, padding=1, bias=False) for _ in range(2))
        self.first_norm, self.second_norm = nn.BatchNorm3d(channels), nn.BatchNorm3d(channels)

    def forward(self, x):
        y = self.second_norm(self.second(self.first_norm(self.first(x)).relu_()))
        y += x
        return y.relu_()


class ResidualNet(nn.Module):
    def __init__(self, width=32, height=64):
        super().__init__()
        layers, channels = [nn.Conv3d(1, 2 * width, (1, 3, 3), padding=(0, 1, 1))], 2 * width
        for _ in range(2):
            layers += [nn.Conv3d(channels, 2 * channels, 3, (1, 2, 2), 1, bias=False), Residual(2 * channels)]
            channels *= 2
        self.body, self.head = nn.Sequential(*layers), Head(channels)

    def forward(self, clips):
        return self.head(self.body(clips[:, None]).max(2).values.mean(-1))


class Framework(nn.Module):
    """What a model sees of OpenGait's base class."""

    def __init__(self, model_cfg):
        super().__init__()
        self.build_network(model_cfg)


NETWORKS = {"GaitFM": TwoBranches, "GaitGL": GlobalLocalNet, "HSTL": RegionNet, "DeepGaitV2": ResidualNet}
