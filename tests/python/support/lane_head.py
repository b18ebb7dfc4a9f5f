"""A small head in the style of LaneATT, and the same in plain PyTorch."""

import torch

import detfuse as df
from support.oracle import randint, randn

ANCHORS, CHANNELS, HEIGHT, WIDTH, ROWS = 24, 3, 4, 6, 8
OVERLAP, TOP_K, THRESHOLD = 20.0, 6, 0.5


def frame(brightness, seed=0):
    """The brighter the first channel is, the more anchors pass the threshold."""
    features = randn(1, CHANNELS, HEIGHT, WIDTH, seed=seed)
    features[:, 0] += brightness
    return features


class LaneHead(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("columns", randint(0, WIDTH, ANCHORS, HEIGHT))
        anchors = torch.zeros(ANCHORS, 5 + ROWS)
        anchors[:, 4] = ROWS
        anchors[:, 5:] = torch.arange(ANCHORS)[:, None] * 9.0
        self.register_buffer("anchors", anchors)
        weight = torch.zeros(5 + ROWS, CHANNELS * HEIGHT)
        weight[1, :HEIGHT], weight[5:] = 1, randn(ROWS, CHANNELS * HEIGHT)
        self.weight = torch.nn.Parameter(weight)

    def gather(self, features):
        return df.ops.lane_anchor_features(features, self.columns)

    def suppress(self, proposals, scores):
        return df.ops.lane_nms(proposals, scores, OVERLAP, TOP_K)

    def forward(self, features):
        proposals = self.anchors + self.gather(features)[0].flatten(1) @ self.weight.T
        scores = proposals[:, :2].softmax(1)[:, 1]
        (likely,) = torch.where(scores > THRESHOLD)
        proposals, scores = proposals[likely], scores[likely]
        kept = self.suppress(proposals, scores)
        return proposals[kept], likely[kept]


class FusedLaneHead(LaneHead):
    """All that follows the matrix product is one fused function."""

    @df.fuse
    def select(self, offsets):
        proposals = offsets + self.anchors
        scores = proposals[:, :2].softmax(1)[:, 1]
        likely = (scores > THRESHOLD).nonzero()[:, 0]
        kept = likely[self.suppress(proposals[likely], scores[likely])]
        return proposals[kept], kept

    def forward(self, features):
        return self.select(self.gather(features)[0].flatten(1) @ self.weight.T)


class PlainLaneHead(LaneHead):
    def gather(self, features):
        return features[:, :, torch.arange(HEIGHT), self.columns].transpose(1, 2)

    def suppress(self, proposals, scores):
        xs, kept = proposals[:, 5:], []
        for lane in scores.argsort(descending=True, stable=True).tolist():
            if all((xs[lane] - xs[other]).abs().mean() >= OVERLAP for other in kept):
                kept.append(lane)
        return torch.tensor(kept[:TOP_K], dtype=torch.int64)
