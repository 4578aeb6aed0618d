"""Tiny models with the attributes and calling conventions of the code bases that we export from.

Each has a forward pass of its own, pooling and history included, for the server to agree with.
"""

from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image
from scipy.spatial.transform import Rotation
from torch import nn
from torch.utils.checkpoint import checkpoint

from bevserve import EgoMotion, load_sample

SIZE, STRIDE, BINS, CHANNELS = (48, 96), 16, 7, 4
GRID = {"x": [-16, 16, 1], "y": [-12, 12, 1], "z": [-5, 3, 8], "depth": [2, 16, 2]}
MEAN, DEVIATION = torch.tensor([123.675, 116.28, 103.53]), torch.tensor([58.395, 57.12, 57.375])


class Drive:
    """A steady turn, with a frame every half second. Each is the sample, shifted sideways."""

    def __init__(self, sample, count):
        self.frames = [self._frame(sample, index) for index in range(count)]

    @staticmethod
    def _frame(sample, index):
        frame, pose = load_sample(sample), np.eye(4)
        pose[:3, :3] = Rotation.from_euler("z", 0.11 * index).as_matrix()
        pose[:2, 3] = 23 * np.sin(0.11 * index), 23 * (1 - np.cos(0.11 * index))
        frame.images = {
            name: np.roll(Image.open(frame.images[name]), 230 * index, 1)
            for name in frame.rig.names
        }
        frame.ego_motion = EgoMotion(pose, dict.fromkeys(frame.rig.names, pose))
        frame.timestamp_ns = (index + 1) * 500_000_000
        return frame

    def _loaded(self, index, planes):
        """Images, and then the five tensors of calibration, each with a row for each camera."""
        frame, rows = self.frames[index], []
        for camera in frame.rig.cameras:
            resized = Image.fromarray(frame.images[camera.name]).resize((96, 54))
            pixels = torch.tensor(np.array(resized)[6:, :, planes])
            poses = camera.camera_to_ego, frame.ego_motion.reference_to_world
            matrices = *poses, camera.intrinsics, np.diag([0.06, 0.06, 1]), [0, -6, 0]
            image = ((pixels - MEAN) / DEVIATION).permute(2, 0, 1)
            rows.append([image, *(torch.tensor(matrix).float() for matrix in matrices)])
        return [torch.stack(column) for column in zip(*rows, strict=True)]

    def bevdet_batch(self, index, frames=1):
        """The current frame stands in for those before the drive."""
        chosen = [index - back if back <= index else index for back in range(frames)]
        images, *matrices = zip(*(self._loaded(i, [2, 1, 0]) for i in chosen), strict=True)
        by_camera = torch.stack(images, 1).flatten(0, 1)
        return [item[None] for item in (by_camera, *map(torch.cat, matrices), torch.eye(3))]

    def motion(self, now, then):
        poses = [self.frames[index].ego_motion.reference_to_world for index in (now, then)]
        return torch.tensor(np.linalg.inv(poses[1]) @ poses[0]).float()

    def lss_batch(self, index):
        images, to_ego, _, *others = self._loaded(index, [0, 1, 2])
        labels = torch.zeros(1, 32, 24)
        return [t[None] for t in (images, to_ego[:, :3, :3], to_ego[:, :3, 3], *others, labels)]


def lift(depth, features):
    """[N,D,H,W] and [N,C,H,W] as [N,D,H,W,C]."""
    return depth[..., None] * features[:, None].movedim(2, -1)


def splat(lifted, to_ego, intrinsics, post_rots, post_trans, z_range=GRID["z"]):
    """As a grid of [1,C,Z,Y,X]."""
    rows, columns = (torch.linspace(0, side - 1, side // STRIDE) for side in SIZE)
    v, u = torch.meshgrid(rows, columns, indexing="ij")
    pixels = torch.stack([u, v, torch.ones_like(u)], -1) - post_trans[:, None, None]
    to_ray = to_ego[:, :3, :3] @ (post_rots @ intrinsics).inverse()
    rays = torch.einsum("nij,nhwj->nhwi", to_ray, pixels)
    points = rays[:, None] * torch.arange(*GRID["depth"])[:, None, None, None]
    points = points + to_ego[:, None, None, None, :3, 3]
    low, high, step = torch.tensor([GRID["x"], GRID["y"], z_range]).T
    cells, counts = ((points - low) / step).long(), ((high - low) / step).long()
    inside = ((cells >= 0) & (cells < counts)).all(-1)
    grid = torch.zeros(*counts.tolist(), CHANNELS)
    grid.index_put_(tuple(cells[inside].T), lifted[inside], accumulate=True)
    return grid.permute(3, 2, 1, 0)[None]


def calibration_numbers(to_ego, intrinsics, post_rots, post_trans):
    to_input = torch.cat([post_rots[:, :2, :2], post_trans[:, :2, None]], 2).flatten(1)
    bda = torch.tensor([1.0, 0, 0, 1, 1]).expand(len(to_ego), 5)
    lens = intrinsics[:, [0, 1, 0, 1], [0, 1, 2, 2]]
    return torch.cat([lens, to_input, bda, to_ego[:, :3].flatten(1)], 1)


def warp(grid, now_to_then):
    """An earlier [1,C,Y,X] as seen now. As in BEVDet, a cell stands at its lower corner."""
    y, x = torch.meshgrid(*(torch.arange(*GRID[axis]).float() for axis in "yx"), indexing="ij")
    then = torch.stack([x, y], -1) @ now_to_then[:2, :2].T + now_to_then[:2, 3]
    low, high, step = torch.tensor([GRID["x"], GRID["y"]]).T
    at = (then - low) / (high - step - low) * 2 - 1
    return nn.functional.grid_sample(grid, at[None], align_corners=True)


class _Backbone(nn.Module):
    def __init__(self):
        super().__init__()
        self.with_cp = True
        self.first, self.second = nn.Conv2d(3, 4, 4, 4), nn.Conv2d(4, 8, 4, 4)

    def forward(self, images):
        early = self.first(images).relu()
        if self.with_cp and torch.jit.is_tracing():
            return early, checkpoint(self.second, early, use_reentrant=True)
        return early, self.second(early)


class FixedBatchBackbone(_Backbone):
    """Turns its batch size into a Python number, as Swin's window_reverse does."""

    def forward(self, images):
        early, late = super().forward(images)
        return early, late.reshape(len(images), -1).flip(1).reshape(late.shape)


class _DepthNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.bn, self.gate = nn.BatchNorm1d(27), nn.Linear(27, 8)
        self.bn.running_var[:4] = 142_000  # more than fp16 holds
        self.cost_volumn_net, self.last = nn.Conv2d(4, 8, 4, 4), nn.Conv2d(8, BINS + CHANNELS, 1)

    def forward(self, maps, numbers, metas=None):
        maps = maps * self.gate(self.bn(numbers.reshape(-1, 27)))[:, :, None, None]
        if metas is not None and metas["cv_feat_list"][0] is not None:
            maps = maps + self.cost_volumn_net(self.calculate_cost_volumn(metas))
        return self.last(maps)

    def calculate_cost_volumn(self, metas):
        then, now = metas["cv_feat_list"]
        to_pixels = metas["post_rots"][0] @ metas["intrins"][0]
        shifts = metas["k2s_sensor"][0, :, :3, 3] + metas["post_trans"][0]
        disparity = (to_pixels.inverse() @ shifts[..., None]).sum(1)
        return now - then * disparity[..., None, None]


class _View(nn.Module):
    D, out_channels, downsample, sid = BINS, CHANNELS, STRIDE, False

    def __init__(self, depth_aware, collapse_z):
        super().__init__()
        self.depth_aware, self.collapse_z = depth_aware, collapse_z
        self.grid_config = GRID if collapse_z else GRID | {"z": [-5, 3, 4]}
        self.depth_net = _DepthNet() if depth_aware else nn.Conv2d(8, BINS + CHANNELS, 1)

    def forward(self, inputs, *metas):
        maps, numbers = inputs[:2]
        maps = self.depth_net(maps, numbers, *metas) if self.depth_aware else self.depth_net(maps)
        return self.view_transform(inputs, maps[:, :BINS].softmax(1), maps[:, BINS:])

    def view_transform(self, inputs, depth, features):
        grid = splat(lift(depth, features), *inputs[2:], self.grid_config["z"])
        return (grid[:, :, 0] if self.collapse_z else grid), None


class _Stages(nn.Sequential):
    """Returns a list, as a backbone of mmdet does."""

    def forward(self, maps):
        return [super().forward(maps)]


class _CenterHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.class_names, self.norm_bbox = [["truck"], ["car", "bus"]], True
        sizes = {"reg": 2, "height": 1, "dim": 3, "rot": 2, "vel": 2}
        self.tasks = nn.ModuleList(
            nn.ModuleDict({k: nn.Conv2d(8, n, 1) for k, n in (sizes | {"heatmap": count}).items()})
            for count in (1, 2)
        )
        self.bbox_coder = SimpleNamespace(
            pc_range=[-16, -12],
            voxel_size=(0.5, 0.5),
            out_size_factor=2,
            max_num=5,
            score_threshold=None,
            post_center_range=torch.tensor([-99.0] * 3 + [99.0] * 3),
        )
        # BEVDet ignores this score_threshold, and the radii beyond its tasks.
        self.test_cfg = {"nms_type": "circle", "min_radius": [4, 1, 9], "post_max_size": 1}
        self.test_cfg["score_threshold"] = 0.999

    def forward(self, levels):
        return tuple([{k: conv(levels[0]) for k, conv in task.items()}] for task in self.tasks)


class _OccupancyHead(nn.Conv2d):
    num_classes = 18

    def __init__(self):
        super().__init__(8, 2 * 18, 1, bias=False)

    def forward(self, maps):
        return super().forward(maps).permute(0, 3, 2, 1).unflatten(3, (2, 18))


class BEVDet(nn.Module):
    """`head` is boxes, occupancy as in FlashOcc, or voxels as in BEVDet's own occupancy models."""

    def __init__(self, earlier=0, depth_aware=False, stereo=False, head="boxes", with_prev=True):
        super().__init__()
        conv = nn.Conv3d if head == "voxels" else nn.Conv2d
        self.img_backbone = _Backbone()
        self.img_view_transformer = _View(depth_aware or stereo, collapse_z=head != "voxels")
        self.img_bev_encoder_backbone = _Stages(conv((earlier + 1) * CHANNELS, 8, 3, padding=1))
        self.training_only = nn.Linear(500, 500)
        if earlier:
            self.num_frame, self.with_prev, self.pre_process = earlier + 1, with_prev, True
            self.align_after_view_transfromation = False
            self.pre_process_net = _Stages(conv(CHANNELS, CHANNELS, 1, bias=False), nn.Tanh())
        if stereo:
            self.extra_ref_frames, self.temporal_frame = 1, earlier + 1
            self.num_frame += 1
        self.pts_bbox_head = _CenterHead() if head == "boxes" else None
        if head == "occupancy":
            self.occ_head, self.upsample = _OccupancyHead(), False
        if head == "voxels":
            self.final_conv, self.predicter = conv(8, 8, 1), nn.Linear(8, 3)
            self.use_predicter, self.num_classes = True, 3
        self.config = {
            "data_config": {"input_size": SIZE, "src_size": (900, 1600), "crop_h": (0.0, 0.0)},
            "multi_adj_frame_id_cfg": (1, earlier + 1, 1),
            "class_names": ["car", "truck", "bus"],
        }

    def image_encoder(self, images, stereo=False):
        early, late = self.img_backbone(images[0])
        return late[None], early if stereo else None

    def bev_encoder(self, grid):
        return self.img_bev_encoder_backbone(grid)[0]

    def _grid(self, images, to_ego, calibration, index):
        stereo = hasattr(self, "extra_ref_frames")
        maps, now = self.image_encoder(images[None, :, index], stereo)
        numbers = calibration_numbers(to_ego[0], *calibration)[None]
        metas = []
        if stereo:
            then = self.image_encoder(images[None, :, index + 1], True)[1]
            values = to_ego[index + 1].inverse() @ to_ego[index], *calibration
            keys = "k2s_sensor", "intrins", "post_rots", "post_trans"
            metas = [{key: value[None] for key, value in zip(keys, values, strict=True)}]
            metas[0]["cv_feat_list"] = [then if self.with_prev else None, now]
        grid, _ = self.img_view_transformer([maps[0], numbers, to_ego[index], *calibration], *metas)
        return self.pre_process_net(grid)[0] if hasattr(self, "pre_process") else grid

    def extract_img_feat(self, inputs, _metas):
        frames = getattr(self, "num_frame", 1)
        images = inputs[0][0].unflatten(0, (-1, frames))
        mounts, poses, *calibration = (item[0].unflatten(0, (frames, -1)) for item in inputs[1:6])
        to_ego, calibration = poses[0, 0].inverse() @ poses @ mounts, [c[0] for c in calibration]
        grids = [self._grid(images, to_ego, calibration, 0)]
        for index in range(1, getattr(self, "temporal_frame", frames)):
            earlier = partial(self._grid, images, to_ego, calibration, index)
            grids.append(earlier() if self.with_prev else torch.zeros_like(grids[0]))
        joined = torch.cat(grids[::-1] if hasattr(self, "extra_ref_frames") else grids, 1)
        return [self.bev_encoder(joined)], None

    @torch.no_grad()
    def forward(self, inputs):
        """The head's outputs, by the server's names."""
        maps = self.extract_img_feat(inputs, None)[0]
        if hasattr(self, "occ_head"):
            return {"logits": self.occ_head(maps[0])}
        if hasattr(self, "final_conv"):
            return {"logits": self.predicter(self.final_conv(maps[0]).permute(0, 4, 3, 2, 1))}
        tasks = enumerate(self.pts_bbox_head(maps))
        return {f"{i}.{key}": value for i, (task,) in tasks for key, value in task.items()}


class _PythonSwish(torch.autograd.Function):
    @staticmethod
    def forward(_, values):
        return nn.functional.silu(values)


class _Trunk(nn.Conv2d):
    def __init__(self):
        super().__init__(3, 8, STRIDE, STRIDE)
        self.swish = _PythonSwish.apply

    def set_swish(self, memory_efficient):
        self.swish = _PythonSwish.apply if memory_efficient else nn.functional.silu


class _CameraEncoder(nn.Module):
    D, C = BINS, CHANNELS

    def __init__(self):
        super().__init__()
        self.trunk, self.depthnet = _Trunk(), nn.Conv2d(8, BINS + CHANNELS, 1)

    def get_eff_depth(self, images):
        return self.trunk.swish(self.trunk(images))


class LiftSplatShoot(nn.Module):
    downsample = STRIDE

    def __init__(self):
        super().__init__()
        self.grid_conf = {f"{axis[0]}bound": bounds for axis, bounds in GRID.items()}
        self.config = {"final_dim": SIZE, "bot_pct_lim": (0.0, 0.0)}
        self.camencode = _CameraEncoder()
        self.bevencode = nn.Conv2d(CHANNELS, 1, 3, padding=1, bias=False)

    def forward(self, images, rots, trans, *calibration):
        maps = self.camencode.depthnet(self.camencode.get_eff_depth(images[0]))
        to_ego = torch.cat([rots, trans[..., None]], -1)[0]
        lifted = lift(maps[:, :BINS].softmax(1), maps[:, BINS:])
        return self.bevencode(self.voxel_pooling([to_ego, *(c[0] for c in calibration)], lifted))

    def voxel_pooling(self, geometry, lifted):
        return splat(lifted, *geometry)[:, :, 0].transpose(2, 3)
