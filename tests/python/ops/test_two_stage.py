"""Proposals, the box head's results and masks, against torchvision's own detector code."""

import pytest
import torch
import torchvision
from torchvision.models.detection._utils import BoxCoder
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork

import detfuse as df
from benchmarks import peers
from benchmarks.cuda_model import driver_double
from benchmarks.workloads import PROPOSAL_OPTIONS, nms_inputs, paste_masks_inputs, proposals_inputs
from support.oracle import assert_matches, distinct, put, randn, to_torch

SIZES = [(800, 1216), (500, 700)]


def rpn_outputs(batch=2):
    return list(map(torch.from_numpy, proposals_inputs(batch, 12, 17)))


def crowd(count):
    return torch.from_numpy(nms_inputs(count, 20)[0])


def end_to_end(per_image):
    """torchvision's lists as rows and counts."""
    return *map(torch.cat, per_image), torch.tensor(list(map(len, per_image[0]))).int()


def test_decode_boxes_is_torchvision_s_box_coder(device):
    deltas, boxes, weights = randn(50, 3, 4) * 12, crowd(50), (10, 10, 5, 5)
    result = df.ops.decode_boxes(*put(device, (deltas, boxes[:, None])), weights)
    expected = BoxCoder(weights).decode(deltas.flatten(1), [boxes])
    torch.testing.assert_close(to_torch(result), expected, atol=2e-3, rtol=1e-5)


def test_filter_proposals_is_torchvision_s_rpn(device):
    proposals, logits, levels = crowd(800).view(2, 400, 4), distinct(2, 400) * 6 - 3, [300, 80, 20]
    limits = {"testing": 60}, {"testing": 70}
    rpn = RegionProposalNetwork(None, None, 0.7, 0.3, 256, 0.5, *limits, 0.5, 0.2).eval()
    expected = end_to_end(rpn.filter_proposals(proposals, logits, SIZES, levels))
    arguments = *put(device, (proposals, logits)), SIZES, levels
    assert_matches(df.ops.filter_proposals(*arguments, 60, 70, 0.5, score_thresh=0.2), expected)


def test_postprocess_detections_is_torchvision_s_box_head(device):
    logits, deltas, proposals = randn(90, 6) * 2, randn(90, 24, seed=1), crowd(90)
    per_image = list(proposals.split([70, 20]))
    head = RoIHeads(None, None, None, 0.5, 0.5, 512, 0.25, None, 0.05, 0.5, 60)
    expected = end_to_end(head.postprocess_detections(logits, deltas, per_image, SIZES))
    arguments = put(device, (logits, deltas, per_image, torch.tensor(SIZES)))
    result = df.ops.postprocess_detections(*arguments, detections_per_img=60)
    assert_matches(result, expected, 1e-4)


def test_the_box_head_also_takes_rows_with_counts():
    logits, deltas, proposals = randn(30, 4), randn(30, 16, seed=1), crowd(30)
    counts = torch.tensor([12, 18])
    assert_matches(
        df.ops.postprocess_detections(logits, deltas, proposals, SIZES, counts=counts),
        df.ops.postprocess_detections(logits, deltas, list(proposals.split([12, 18])), SIZES),
    )
    with pytest.raises(df.ArgumentError, match="its counts"):
        df.ops.postprocess_detections(logits, deltas, proposals, SIZES)


def test_proposals_feed_roi_align_with_no_read_between(device):
    @df.fuse
    def pooled(features, *rpn):
        boxes, _, counts = df.ops.generate_proposals(*rpn, **PROPOSAL_OPTIONS)
        return df.ops.roi_align(features, df.ops.boxes_to_rois(boxes, counts), 2, 0.25, 2)

    features, rpn = randn(2, 3, 12, 17), rpn_outputs()
    boxes, _, counts = peers.proposals(*rpn)
    expected = torchvision.ops.roi_align(features, boxes.split(counts.tolist()), 2, 0.25, 2)
    arguments = put(device, (features, *rpn))
    assert_matches(pooled(*arguments), expected, 1e-4)
    if device != "cpu" and driver_double.is_loaded():
        assert driver_double.count(lambda: pooled(*arguments)).host_waits == 1


def test_no_survivors_and_no_images_give_no_rows(device):
    for batch, min_size in [(2, 1000.0), (0, 1.0)]:
        rpn = rpn_outputs()
        rpn[:3] = [x[:batch] for x in rpn[:3]]
        result = df.ops.generate_proposals(*put(device, rpn), min_size=min_size)
        assert_matches(result, (torch.zeros(0, 4), torch.zeros(0, 1), torch.zeros(batch).int()))


def test_counts_can_be_left_out_as_in_paddle():
    assert df.ops.generate_proposals(*rpn_outputs(), return_rois_num=False).counts is None


def test_a_wrong_anchor_count_is_refused_before_any_launch(device):
    *maps, anchors, variances = rpn_outputs()
    arguments = put(device, (*maps, anchors[:, :16], variances[:, :16]))
    before = df.stats().launches
    with pytest.raises(df.ShapeError, match=r"(?=.*\[2, 3, 12, 17\])(?=.*\[12, 16, 3, 4\])"):
        df.ops.generate_proposals(*arguments)
    assert df.stats().launches == before


def test_a_batch_takes_the_launches_of_one_image():
    one, many = (
        df.explain(df.ops.generate_proposals, *rpn_outputs(batch), target="sm_90")
        for batch in (1, 9)
    )
    assert len(one.kernels) == len(many.kernels)


@pytest.mark.parametrize("threshold", [0.5, 0.02])
def test_paste_masks_gives_what_sampling_the_whole_image_does(device, threshold):
    masks, boxes, size = paste_masks_inputs(8, (70, 101))
    masks, boxes = torch.from_numpy(masks).clamp(min=0.3), torch.from_numpy(boxes)
    boxes[:4] = torch.tensor(
        [[-300, -9, 50, 60], [200, 0, 230, 30], [9.2, 9.1, 10.6, 10.9], [80, 60, 30, 20]]
    )
    values = peers.sample_masks(masks, boxes, *map(torch.arange, size))
    result = to_torch(df.ops.paste_masks(*put(device, (masks, boxes)), size, threshold))
    clear = (values - threshold).abs() > 1e-5
    assert_matches(result & clear, (values >= threshold) & clear)
    assert df.ops.paste_masks(*put(device, (masks[:0], boxes[:0])), size).shape == (0, *size)
